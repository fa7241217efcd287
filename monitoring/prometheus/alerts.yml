groups:
  - name: fewsight
    rules:
      # Errors
      - alert: FewsightDown
        expr: absent(up{job="fewsight"} == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica answers.
          action: Read a replica's log; a start that fails says why in its last line.
      - alert: FewsightErrors
        expr: |
          sum(rate(fewsight_request_duration_seconds_count{route=~"/episodes.*", status=~"5.."}[5m]))
          / sum(rate(fewsight_request_duration_seconds_count{route=~"/episodes.*"}[5m])) > 0.02
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 2% of requests fail.
          action: See the Refusals panel for a 503 or 507, and search the log by request id for a 500.

      # Latency
      - alert: FewsightSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(fewsight_request_duration_seconds_bucket{route="/episodes/{id}/classify", status="200"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of classify requests take more than 1 s.
          action: See Time by step; add replicas if it is the queue. Raise this threshold if clients send large batches.

      # Saturation
      - alert: FewsightOverloaded
        expr: |
          sum(rate(fewsight_refusals_total{reason="overloaded"}[5m]))
          / sum(rate(fewsight_request_duration_seconds_count{route=~"/episodes.*"}[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests get a 429.
          action: If the log's 429s are all one tenant's, only it is held back. Otherwise add replicas.
      - alert: FewsightEncoderSaturated
        expr: avg(rate(fewsight_encoder_busy_seconds_total[5m])) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The encoders are over 85% busy.
          action: Add replicas, or serve the `fast` checkpoint.
      - alert: FewsightFitsFailing
        expr: sum(increase(fewsight_fit_failures_total{reason="died"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A fit's process has died, and its request got a 503.
          action: Look for an out-of-memory kill. Give the replica more memory, or lower FEWSIGHT_FIT_BYTES.
      - alert: FewsightGpuMemoryLow
        expr: fewsight_gpu_memory_bytes / fewsight_gpu_memory_limit_bytes > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The GPU of {{ $labels.instance }} is over 95% full.
          action: Move other processes off that GPU, or lower FEWSIGHT_CACHE_BYTES.
      - alert: FewsightEpisodeDrifting
        expr: max(fewsight_drifting_episodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An episode's recent queries are unlike its classes.
          action: Find it by "drifting" in the log. Collect its queries with keep=unsure, and label them.

      # The store
      - alert: FewsightStoreDown
        expr: min(fewsight_store_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica can't use Redis.
          action: Check that Redis runs, is reachable and doesn't evict; /readyz names the cause.
      - alert: FewsightStoreFilling
        expr: max(fewsight_store_memory_bytes / (fewsight_store_memory_limit_bytes > 0)) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Redis has used over 80% of its maxmemory.
          action: Raise maxmemory and the container's limit, or delete episodes.
      - alert: FewsightStoreFull
        expr: sum(increase(fewsight_refusals_total{reason="store_full"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Changes get a 507, because Redis is full.
          action: Raise maxmemory and the container's limit, or delete episodes.
      - alert: FewsightStoreSlow
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(fewsight_step_duration_seconds_bucket{step="store"}[5m])
          )) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of Redis calls take more than 100 ms.
          action: Check Redis's disk, which every write waits for, then its SLOWLOG and the network.
