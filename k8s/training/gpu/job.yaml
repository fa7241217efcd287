apiVersion: batch/v1
kind: CronJob
metadata:
  name: train
spec:
  jobTemplate:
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
