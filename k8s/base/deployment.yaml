apiVersion: apps/v1
kind: Deployment
metadata:
  name: fewsight
spec:
  # The number of replicas is the autoscaler's.
  minReadySeconds: 10
  progressDeadlineSeconds: 1800 # a new node has gigabytes to pull
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: fewsight}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fewsight}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set FEWSIGHT_PORT to a URL
      terminationGracePeriodSeconds: 630 # past the pause and FEWSIGHT_DRAIN_SECONDS
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fewsight}
      containers:
        - name: fewsight
          image: fewsight
          env:
            - {name: FEWSIGHT_CHECKPOINT, value: default}
            - {name: FEWSIGHT_FIT_BYTES, value: 2GiB} # what the memory limit leaves for one fit
            - name: FEWSIGHT_API_KEYS
              valueFrom:
                secretKeyRef: {name: fewsight, key: api-keys}
            - name: FEWSIGHT_REDIS_URL
              valueFrom:
                secretKeyRef: {name: fewsight, key: redis-url}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
          livenessProbe: # not /readyz: a restart doesn't bring Redis back
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # keeps serving until every proxy has dropped the endpoint
              exec: {command: [sleep, "15"]}
          resources: # thread counts follow the CPU limit
            requests: {cpu: "2", memory: 6Gi, ephemeral-storage: 4Gi}
            limits: {cpu: "2", memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: uploads, emptyDir: {}}
