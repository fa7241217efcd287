# prometheus-adapter.yaml defines the two metrics. Without the adapter, the count stays at minReplicas.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fewsight
spec:
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: fewsight_encoder_busy_ratio}
        target: {type: AverageValue, averageValue: 700m}
    - type: Pods # also rises when decoding, and not the GPU, is what queries wait for
      pods:
        metric: {name: fewsight_pending_queries_ratio}
        target: {type: AverageValue, averageValue: 300m}
