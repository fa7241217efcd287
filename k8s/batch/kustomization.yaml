# `fewsight batch` on a Ray cluster that lasts as long as the run. It needs KubeRay's operator, 1.7 or later.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fewsight
resources: [rayjob.yaml]
configMapGenerator:
  - name: ray-home
    # Where this file exists, Ray doesn't ask the clouds' metadata services where it is.
    literals: ["ray_bootstrap_config.yaml={}"]
    options: {disableNameSuffixHash: true}
images:
  - {name: fewsight, newTag: batch}
