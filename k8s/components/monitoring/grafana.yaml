apiVersion: apps/v1
kind: Deployment
metadata:
  name: grafana
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: grafana}
  template:
    metadata:
      labels: {app.kubernetes.io/name: grafana}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 472
        runAsGroup: 472
        fsGroup: 472
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: grafana
          image: grafana/grafana:12.3.1
          ports:
            - {name: http, containerPort: 3000}
          readinessProbe:
            httpGet: {path: /api/health, port: http}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
            - {name: config, subPath: grafana.ini, mountPath: /etc/grafana/grafana.ini}
            - {name: config, subPath: datasources.yml, mountPath: /etc/grafana/provisioning/datasources/fewsight.yml}
            - {name: config, subPath: dashboards.yml, mountPath: /etc/grafana/provisioning/dashboards/fewsight.yml}
            - {name: dashboards, mountPath: /etc/grafana/dashboards}
      volumes:
        - {name: data, emptyDir: {}} # everything is provisioned
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: grafana}}
        - {name: dashboards, configMap: {name: dashboards}}
---
apiVersion: v1
kind: Service
metadata:
  name: grafana
spec:
  selector: {app.kubernetes.io/name: grafana}
  ports:
    - {name: http, port: 3000, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: grafana
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: grafana}
  policyTypes: [Ingress] # none: it has no log-in, so it is reached by `kubectl port-forward`
