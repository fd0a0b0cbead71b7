# promtool test rules deploy/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
- name: a healthy deployment raises nothing
  interval: 1m
  input_series:
  - {series: 'up{job="liverecall"}', values: 1x30}
  - {series: liverecall_lag_events, values: 100x30}
  - {series: 'liverecall_latency_seconds_bucket{le="1"}', values: 0+50x30}
  - {series: 'liverecall_latency_seconds_bucket{le="+Inf"}', values: 0+50x30}
  - {series: 'liverecall_events_total{outcome="rejected"}', values: 0+1x30}
  - {series: 'liverecall_events_total{outcome="opened"}', values: 0+500x30}
  - {series: 'liverecall_model_timestamp_seconds{part="index"}', values: 0+60x30}
  - {series: liverecall_lists_total, values: 0+50x30}
  - {series: liverecall_refused_versions_total, values: 1x30}
  - {series: liverecall_trainer_withheld_total, values: 0x10 1x20}
  - {series: liverecall_trainer_index_recall, values: 0.99x30}
  - {series: liverecall_trainer_lag_seconds, values: 1x30}
  alert_rule_test:
  - {eval_time: 25m, alertname: LiverecallDown}
  - {eval_time: 25m, alertname: LiverecallLagging}
  - {eval_time: 25m, alertname: LiverecallSlow}
  - {eval_time: 25m, alertname: LiverecallRejecting}
  - {eval_time: 25m, alertname: LiverecallStaleIndex}
  - {eval_time: 25m, alertname: LiverecallTrainerLagging}
  - {eval_time: 25m, alertname: LiverecallVersionRefused}
  - {eval_time: 25m, alertname: LiverecallWeightsWithheld}
  - {eval_time: 25m, alertname: LiverecallPoorIndex}
- name: LiverecallDown
  interval: 1m
  input_series:
  - {series: 'up{job="liverecall"}', values: '0x30'}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallDown
    exp_alerts:
    - exp_labels: {job: liverecall}
      exp_annotations: {summary: A worker or the trainer does not answer.}
- name: LiverecallLagging
  interval: 1m
  input_series:
  - {series: liverecall_lag_events, values: 60000x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallLagging
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: 'Clicks wait for lists. Add workers, up to one for each partition.'}
- name: LiverecallSlow
  interval: 1m
  input_series:
  - {series: 'liverecall_latency_seconds_bucket{le="1"}', values: 0+1x30}
  - {series: 'liverecall_latency_seconds_bucket{le="10"}', values: 0+50x30}
  - {series: 'liverecall_latency_seconds_bucket{le="+Inf"}', values: 0+50x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallSlow
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: Lists come over a second after their clicks. Look at the time per stage.}
- name: LiverecallRejecting
  interval: 1m
  input_series:
  - {series: 'liverecall_events_total{outcome="rejected"}', values: 0+5x30}
  - {series: 'liverecall_events_total{outcome="opened"}', values: 0+50x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallRejecting
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: Over 1% of events cannot be read. The reasons are in the headers on clicks-rejected.}
- name: LiverecallStaleIndex
  interval: 1m
  input_series:
  - {series: 'liverecall_model_timestamp_seconds{part="index"}', values: '0x30'}
  - {series: liverecall_lists_total, values: 0+50x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallStaleIndex
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: Clicks flow but popularity is not refreshed. Check the trainer and the models volume.}
- name: LiverecallVersionRefused
  interval: 1m
  input_series:
  - {series: liverecall_refused_versions_total, values: 0+1x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallVersionRefused
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: 'A worker could not load a version, and serves the one before. Its log names the file.'}
- name: LiverecallWeightsWithheld
  interval: 1m
  input_series:
  - {series: liverecall_trainer_withheld_total, values: 0+1x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallWeightsWithheld
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: New weights keep failing validation. Check for a change in the events.}
- name: LiverecallPoorIndex
  interval: 1m
  input_series:
  - {series: liverecall_trainer_index_recall, values: 0.9x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallPoorIndex
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: The index misses over 5% of what exact search finds.}
- name: LiverecallTrainerLagging
  interval: 1m
  input_series:
  - {series: liverecall_trainer_lag_seconds, values: 0+60x30}
  alert_rule_test:
  - eval_time: 25m
    alertname: LiverecallTrainerLagging
    exp_alerts:
    - exp_labels: {}
      exp_annotations: {summary: 'The trainer stays behind the clicks, so popularity is stale. Give it a whole core.'}
