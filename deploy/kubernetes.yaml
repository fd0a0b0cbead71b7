# Set the image, LIVERECALL_BROKER and a storage class that offers ReadWriteMany with file locks, then apply.
# For a login, put LIVERECALL_SASL_PASSWORD in a Secret named liverecall.
apiVersion: v1
kind: ConfigMap
metadata: { name: liverecall }
data:
  LIVERECALL_BROKER: kafka:9092
  LIVERECALL_MODELS: /models
  LIVERECALL_METRICS_PORT: "9100"
  LIVERECALL_METRICS_HOST: 0.0.0.0
  LIVERECALL_LOG_FORMAT: json
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: liverecall-models }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 20Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: liverecall }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app: liverecall }
  ports: [{ name: metrics, port: 9100 }]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: liverecall-worker }
spec:
  serviceName: liverecall
  replicas: 2
  podManagementPolicy: Parallel
  selector: { matchLabels: { app: liverecall, role: worker } }
  template:
    metadata: { labels: { app: liverecall, role: worker } }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: worker
          image: liverecall
          args: [worker, --state, /state]
          envFrom: [{ configMapRef: { name: liverecall } }, { secretRef: { name: liverecall, optional: true } }]
          ports: [{ name: metrics, containerPort: 9100 }]
          startupProbe: { httpGet: { path: /live, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /live, port: metrics } }
          readinessProbe: { httpGet: { path: /ready, port: metrics } }
          resources: { requests: { cpu: "1", memory: 2Gi }, limits: { memory: 4Gi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: state, mountPath: /state }
      volumes: [{ name: models, persistentVolumeClaim: { claimName: liverecall-models } }]
  volumeClaimTemplates:
    - metadata: { name: state }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 10Gi } } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: liverecall-trainer }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: { app: liverecall, role: trainer } }
  template:
    metadata: { labels: { app: liverecall, role: trainer } }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001 }
      containers:
        - name: trainer
          image: liverecall
          args: [trainer]
          envFrom: [{ configMapRef: { name: liverecall } }, { secretRef: { name: liverecall, optional: true } }]
          ports: [{ name: metrics, containerPort: 9100 }]
          startupProbe: { httpGet: { path: /live, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /live, port: metrics } }
          readinessProbe: { httpGet: { path: /ready, port: metrics } }
          resources: { requests: { cpu: "2", memory: 4Gi }, limits: { memory: 8Gi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: models, mountPath: /models }]
      volumes: [{ name: models, persistentVolumeClaim: { claimName: liverecall-models } }]
