"""What a sceptical team would run instead. Each is updated on every click, and tuned just before the test."""
