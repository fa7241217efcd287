# A Job can't be changed once it exists, so this is a template that never starts by itself. Start a run named v1 with:
#   kubectl -n fewsight create job v1 --from=cronjob/train
apiVersion: batch/v1
kind: CronJob
metadata:
  name: train
spec:
  suspend: true
  schedule: "@yearly" # required, and never used
  jobTemplate:
    spec:
      backoffLimit: 3 # each try resumes
      template:
        metadata:
          labels: {app.kubernetes.io/name: train}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: train
              image: fewsight
              workingDir: /training
              command:
                - sh
                - -ec
                - |
                  echo "Waiting for data/train, data/val and then the file data/ready."
                  until [ -e data/ready ]; do sleep 5; done
                  fewsight-train icrl general --data data --out "runs/$RUN" --device "$DEVICE"
                  fewsight-train ipn general --data data --out "runs/$RUN" --device "$DEVICE"
                  fewsight-train lone general --data data --out "runs/$RUN" --device "$DEVICE"
              env:
                - name: RUN
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
                - {name: DEVICE, value: cpu}
                - {name: FEWSIGHT_CACHE_DIR, value: /training/cache}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: training, mountPath: /training}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: training, persistentVolumeClaim: {claimName: training}}
            - {name: tmp, emptyDir: {}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: train
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: train}
  policyTypes: [Ingress, Egress] # none: the backbone is in the image
