apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fewsight
resources:
  - ../../base
components:
  - ../../components/redis
  - ../../components/monitoring
images:
  - {name: fewsight, newTag: cpu}
