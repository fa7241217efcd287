apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: train
          env:
            - {name: DEVICE, value: cuda}
          resources:
            limits: {nvidia.com/gpu: 1}
