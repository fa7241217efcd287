# For `promtool test rules`. A check without samples expects that nothing fires.
rule_files: [../../monitoring/prometheus/alerts.yml]
tests:
  - name: One replica may be down, but not all
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight", instance="a"}', values: "0x60"}
      - {series: 'up{job="fewsight", instance="b"}', values: "1x10 0x50"}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
      - expr: *firing
        eval_time: 12m
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FewsightDown"}', value: 1}

  - name: Errors count over all replicas, and probes don't
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_request_duration_seconds_count{route="/episodes/{id}/classify", status="200", instance="a"}', values: "0+1000x60"}
      - {series: 'fewsight_request_duration_seconds_count{route="/episodes/{id}/classify", status="503", instance="b"}', values: "0+10x20 300+100x40"}
      - {series: 'fewsight_request_duration_seconds_count{route="/readyz", status="503", instance="b"}', values: "0+500x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FewsightErrors"}', value: 1}

  - name: Queries get slow
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_request_duration_seconds_bucket{route="/episodes/{id}/classify", status="200", le="1.0"}', values: "0+99x20 2060+80x40"}
      - {series: 'fewsight_request_duration_seconds_bucket{route="/episodes/{id}/classify", status="200", le="2.5"}', values: "0+100x60"}
      - {series: 'fewsight_request_duration_seconds_bucket{route="/episodes/{id}/classify", status="200", le="+Inf"}', values: "0+100x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FewsightSlow"}', value: 1}

  - name: One busy encoder is fine; all of them, with refusals, are not
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_encoder_busy_seconds_total{instance="a"}', values: "0+60x60"}
      - {series: 'fewsight_encoder_busy_seconds_total{instance="b"}', values: "0+10x20 260+60x40"}
      - {series: 'fewsight_request_duration_seconds_count{route="/episodes/{id}/classify", status="200"}', values: "0+1000x60"}
      - {series: 'fewsight_refusals_total{reason="overloaded"}', values: "0+5x20 150+50x40"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="FewsightOverloaded"}', value: 1}
          - {labels: '{alertname="FewsightEncoderSaturated"}', value: 1}

  - name: The GPU fills
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_gpu_memory_bytes', values: "90x20 99x40"}
      - {series: 'fewsight_gpu_memory_limit_bytes', values: "100x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FewsightGpuMemoryLow"}', value: 1}

  - name: One replica loses the store, briefly and then for long
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_store_up{instance="a"}', values: "1x60"}
      - {series: 'fewsight_store_up{instance="b"}', values: "1x9 0 1x9 0x40"}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="FewsightStoreDown"}', value: 1}

  - name: The store fills, then refuses
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_store_memory_bytes', values: "70x20 99x40"}
      - {series: 'fewsight_store_memory_limit_bytes', values: "100x60"}
      - {series: 'fewsight_refusals_total{reason="store_full"}', values: "0x40 1x20"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="FewsightStoreFilling"}', value: 1}
      - expr: *firing
        eval_time: 42m
        exp_samples:
          - {labels: '{alertname="FewsightStoreFilling"}', value: 1}
          - {labels: '{alertname="FewsightStoreFull"}', value: 1}

  - name: A store without a limit is not filling, but may be slow
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_store_memory_bytes', values: "99x60"}
      - {series: 'fewsight_store_memory_limit_bytes', values: "0x60"}
      - {series: 'fewsight_step_duration_seconds_bucket{step="store", le="0.1"}', values: "0+99x20 2060+80x40"}
      - {series: 'fewsight_step_duration_seconds_bucket{step="store", le="0.15"}', values: "0+100x60"}
      - {series: 'fewsight_step_duration_seconds_bucket{step="store", le="+Inf"}', values: "0+100x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FewsightStoreSlow"}', value: 1}

  - name: An episode drifts for a moment, then for long
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_drifting_episodes', values: "1x5 0x14 1x40"}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="FewsightEpisodeDrifting"}', value: 1}

  - name: A fit that is too large is the client's matter, and one that dies is the operator's
    interval: 1m
    input_series:
      - {series: 'up{job="fewsight"}', values: "1x60"}
      - {series: 'fewsight_fit_failures_total{reason="too_large"}', values: "0+1x60"}
      - {series: 'fewsight_fit_failures_total{reason="died"}', values: "0x20 1x40"}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="FewsightFitsFailing"}', value: 1}
