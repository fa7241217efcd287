apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fewsight
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fewsight}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior: # a replica is slow to start, and one large upload is no reason for more
    scaleUp: {stabilizationWindowSeconds: 60}
    scaleDown: {stabilizationWindowSeconds: 600}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fewsight
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: fewsight}
