groups:
- name: liverecall
  rules:
  - alert: LiverecallDown
    expr: up{job="liverecall"} == 0
    for: 2m
    annotations:
      summary: A worker or the trainer does not answer.
  - alert: LiverecallLagging
    expr: sum(liverecall_lag_events) > 50000
    for: 5m
    annotations:
      summary: Clicks wait for lists. Add workers, up to one for each partition.
  - alert: LiverecallSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(liverecall_latency_seconds_bucket[5m]))) > 1
    for: 10m
    annotations:
      summary: Lists come over a second after their clicks. Look at the time per stage.
  - alert: LiverecallRejecting
    expr: sum(rate(liverecall_events_total{outcome="rejected"}[5m])) / sum(rate(liverecall_events_total[5m])) > 0.01
    for: 10m
    annotations:
      summary: Over 1% of events cannot be read. The reasons are in the headers on clicks-rejected.
  - alert: LiverecallStaleIndex
    expr: time() - min(liverecall_model_timestamp_seconds{part="index"}) > 600 and sum(rate(liverecall_lists_total[5m])) > 0
    for: 5m
    annotations:
      summary: Clicks flow but popularity is not refreshed. Check the trainer and the models volume.
  - alert: LiverecallTrainerLagging
    expr: max(liverecall_trainer_lag_seconds) > 300
    for: 15m
    annotations:
      summary: The trainer stays behind the clicks, so popularity is stale. Give it a whole core.
  - alert: LiverecallVersionRefused
    expr: sum(increase(liverecall_refused_versions_total[15m])) > 0
    for: 1m
    annotations:
      summary: A worker could not load a version, and serves the one before. Its log names the file.
  - alert: LiverecallWeightsWithheld
    expr: sum(increase(liverecall_trainer_withheld_total[1h])) > 2
    for: 1m
    annotations:
      summary: New weights keep failing validation. Check for a change in the events.
  - alert: LiverecallPoorIndex
    expr: min({__name__=~"liverecall_(trainer_)?index_recall"}) < 0.95
    for: 20m
    annotations:
      summary: The index misses over 5% of what exact search finds.
