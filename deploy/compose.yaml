# docker compose -f deploy/compose.yaml up --build
# Kafka is on 127.0.0.1:9092, Prometheus on 127.0.0.1:9090 and Grafana on 127.0.0.1:3000.
name: liverecall

x-liverecall: &liverecall
  build: { context: .., dockerfile: deploy/Dockerfile }
  restart: unless-stopped
  depends_on: [kafka]
  environment:
    LIVERECALL_BROKER: kafka:19092
    LIVERECALL_METRICS_PORT: "9100"
    LIVERECALL_METRICS_HOST: 0.0.0.0

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: "8"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"

  worker:
    <<: *liverecall
    command: [worker, --models, /models, --state, /state]
    deploy: { replicas: 2 }
    volumes: ["models:/models:ro", /state]

  trainer:
    <<: *liverecall
    command: [trainer, --models, /models]
    stop_grace_period: 1m
    volumes: ["models:/models"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/liverecall.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/liverecall.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/liverecall.json:ro

volumes:
  kafka:
  models:
