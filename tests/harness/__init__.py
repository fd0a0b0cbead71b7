"""Real deployments on a local broker, faults to inject, and the oracle. The benchmarks use them too."""
