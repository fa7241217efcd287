apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: batch
spec:
  entrypoint: fewsight batch s3://BUCKET/model.onnx s3://BUCKET/photos s3://BUCKET/answers
  submissionMode: HTTPMode
  backoffLimit: 3 # each try resumes
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600 # time to read the log
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # it only lists the files and writes the rows
      template:
        spec:
          <<: &confined
            automountServiceAccountToken: false
            enableServiceLinks: false
            securityContext:
              runAsNonRoot: true
              runAsUser: 10001
              runAsGroup: 10001
              seccompProfile: {type: RuntimeDefault}
            volumes:
              - {name: tmp, emptyDir: {}}
              - {name: ray-home, configMap: {name: ray-home}}
          containers:
            - <<: &ray
                name: ray
                image: fewsight
                env:
                  - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                  - {name: RAY_USAGE_STATS_REPORT_URL, value: ""} # or else it reports that it won't report
                envFrom:
                  - secretRef: {name: s3} # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, and any AWS_ENDPOINT_URL
                securityContext:
                  allowPrivilegeEscalation: false
                  readOnlyRootFilesystem: true
                  capabilities: {drop: [ALL]}
                volumeMounts:
                  - {name: tmp, mountPath: /tmp} # which is also the user's home
                  - {name: ray-home, mountPath: /tmp/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
              resources:
                requests: {cpu: "2", memory: 6Gi}
                limits: {memory: 6Gi}
    workerGroupSpecs:
      - groupName: cores
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            <<: *confined
            containers:
              - <<: *ray
                resources:
                  requests: {cpu: "8", memory: 12Gi}
                  limits: {cpu: "8", memory: 12Gi}
