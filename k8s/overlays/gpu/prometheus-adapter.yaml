# Values for the prometheus-adapter Helm chart, which hands these two metrics to the autoscaler.
prometheus:
  url: http://prometheus.fewsight.svc
  port: 9090
rules:
  default: false
  custom:
    - name: {as: fewsight_encoder_busy_ratio}
      seriesQuery: fewsight_encoder_busy_seconds_total
      resources: {template: <<.Resource>>}
      metricsQuery: sum by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
    - name: {as: fewsight_pending_queries_ratio}
      seriesQuery: fewsight_pending_requests
      resources: {template: <<.Resource>>}
      metricsQuery: >-
        sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{kind="query",<<.LabelMatchers>>}[2m]))
        / sum by (<<.GroupBy>>) (fewsight_pending_requests_limit{kind="query",<<.LabelMatchers>>})
