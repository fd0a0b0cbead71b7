apiVersion: 1
providers:
  - { name: liverecall, type: file, options: { path: /etc/grafana/dashboards } }
