# The service alone. It reads `api-keys` and `redis-url` from the Secret `fewsight`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml, network.yaml]
