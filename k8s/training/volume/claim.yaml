apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: training
spec:
  accessModes: [ReadWriteMany] # replicas on any node load from it
  resources:
    requests: {storage: 100Gi}
