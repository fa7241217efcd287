apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fewsight
resources:
  - ../base
images:
  - {name: fewsight, newTag: cuda}
patches:
  - path: job.yaml
