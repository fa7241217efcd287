apiVersion: v1
kind: Service
metadata:
  name: fewsight
spec:
  selector: {app.kubernetes.io/name: fewsight}
  ports:
    - {name: http, port: 8000, targetPort: http}
