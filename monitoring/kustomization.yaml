# The files that Compose mounts, as ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: prometheus
    files: [prometheus.yml=prometheus/kubernetes.yml, prometheus/alerts.yml]
  - name: grafana
    files: [grafana/grafana.ini, grafana/datasources.yml, grafana/dashboards.yml]
  - name: dashboards
    files: [grafana/dashboards/latency.json, grafana/dashboards/model.json]
