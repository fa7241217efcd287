apiVersion: apps/v1
kind: Deployment
metadata:
  name: fewsight
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: fewsight
          env:
            - {name: FEWSIGHT_DEVICE, value: cuda} # `auto` would hide a missing GPU
          resources: # the cores decode images
            requests: {cpu: "6", memory: 8Gi}
            limits: {cpu: "6", memory: 8Gi, nvidia.com/gpu: 1}
