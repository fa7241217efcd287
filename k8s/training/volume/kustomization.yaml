# Apart from the training's template, so that deleting that leaves the data and the checkpoints.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fewsight
resources: [claim.yaml]
