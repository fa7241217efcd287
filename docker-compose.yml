#   docker compose up --build                                                     on the CPU
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up --build     on a GPU
name: fewsight

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local} # rotates

services:
  fewsight:
    <<: *confined
    build:
      context: .
      args:
        TORCH_CPU_INDEX: ${TORCH_CPU_INDEX:-}
    image: fewsight:cpu
    pull_policy: build
    environment:
      FEWSIGHT_REDIS_URL: redis://redis:6379
      FEWSIGHT_CHECKPOINT: ${FEWSIGHT_CHECKPOINT:-default}
      FEWSIGHT_API_KEYS: ${FEWSIGHT_API_KEYS:-}
      FEWSIGHT_ALLOW_ANONYMOUS: "true" # only if there are no keys; the port is on loopback
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["${CHECKPOINTS:-checkpoints}:/checkpoints:ro"]
    stop_grace_period: 610s # past FEWSIGHT_DRAIN_SECONDS
    depends_on:
      redis: {condition: service_healthy}

  redis:
    <<: *confined
    image: valkey/valkey:9.1.2
    user: valkey
    entrypoint: [sh, /etc/store/store.sh, serve]
    environment:
      STORE_MAXMEMORY: ${STORE_MAXMEMORY:-4gb}
    volumes:
      - redis:/data
      - ./k8s/components/redis/store.sh:/etc/store/store.sh:ro
    healthcheck:
      test: [CMD, sh, /etc/store/store.sh, ready]
      interval: 5s
      start_period: 5m

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ./monitoring/prometheus/compose.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:3000:3000"]
    tmpfs: ["/tmp:mode=1777", "/var/lib/grafana:mode=1777"] # everything is provisioned
    volumes:
      - ./monitoring/grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ./monitoring/grafana/datasources.yml:/etc/grafana/provisioning/datasources/fewsight.yml:ro
      - ./monitoring/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/fewsight.yml:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  checkpoints:
  prometheus:
  redis:
