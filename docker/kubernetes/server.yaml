# Replicas of one volume, reached as kio://kio/PATH. docs/deployment.md says what to supply:
# the image, the claim `kio-data` and the secret `kio-tokens`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kio
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: kio}
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9150"
    spec:
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kio
          image: kio
          imagePullPolicy: IfNotPresent
          env:
            - {name: KIO_TOKEN_FILE, value: /etc/kio/tokens}
            - {name: KIO_WORKERS, value: "2"}
            - {name: KIO_METRICS_PORT, value: "9150"}
            - {name: KIO_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 7150}
            - {name: metrics, containerPort: 9150}
          startupProbe:
            grpc: {port: 7150}
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            grpc: {port: 7150}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 7150}
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 8Gi}  # kio's own limits on memory follow this one
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: tokens, mountPath: /etc/kio, readOnly: true}
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: kio-data, readOnly: true}
        - name: tokens
          secret: {secretName: kio-tokens}
        # A lookup in a gzipped archive keeps an expanded copy here.
        - name: spool
          emptyDir: {}
---
# Headless: the name resolves to every ready pod, and the client spreads its calls over them.
# A ClusterIP would balance connections, and each trainer would stay on one pod.
apiVersion: v1
kind: Service
metadata:
  name: kio
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: kio}
  ports:
    - {name: grpc, port: 7150, appProtocol: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kio
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kio}
