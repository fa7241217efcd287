# Serves the checkpoint that the training run named v1 made.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: fewsight
      spec:
        template:
          spec:
            containers:
              - name: fewsight
                env:
                  - {name: FEWSIGHT_CHECKPOINT, value: /training/runs/v1/lone.safetensors}
                volumeMounts:
                  - {name: training, mountPath: /training, readOnly: true}
            volumes:
              - name: training
                persistentVolumeClaim: {claimName: training, readOnly: true}
