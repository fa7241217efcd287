# One persistent server at redis:6379. Its password is `redis-password` in the Secret `fewsight`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [redis.yaml]
configMapGenerator:
  - {name: redis, files: [store.sh]}
