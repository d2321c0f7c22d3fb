# Needs the ConfigMap fusionlens-studies and the claim clinical-source. See docs/schedules.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fusionlens-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: fusionlens-retrain
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      backoffLimit: 2  # a retry carries on from the last finished step or checkpoint
      activeDeadlineSeconds: 82800
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: retrain
              image: registry.example.org/fusionlens:0.2.0
              # With accelerator=cuda, a pod whose GPU does not work fails and does not train for days on its CPUs.
              args: [run, --pipeline=retrain, "--params=study=my_study,source=/source,training.accelerator=cuda"]
              # env:
              #   - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi, nvidia.com/gpu: "1"}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /project/data}
                - {name: studies, mountPath: /project/studies, readOnly: true}
                - {name: source, mountPath: /source, readOnly: true}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: fusionlens-data}}
            - {name: studies, configMap: {name: fusionlens-studies}}
            - {name: source, persistentVolumeClaim: {claimName: clinical-source, readOnly: true}}
            - {name: shared-memory, emptyDir: {medium: Memory}}
