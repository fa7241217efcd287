# A Prometheus and a Grafana for this namespace alone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [../../../monitoring, prometheus.yaml, grafana.yaml]
