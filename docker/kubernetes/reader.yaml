# Describes a table through the Service. A trainer's pod needs the same URL and the same variable.
apiVersion: batch/v1
kind: Job
metadata:
  name: kio-reader
spec:
  backoffLimit: 0
  template:
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reader
          image: kio
          imagePullPolicy: IfNotPresent
          args: [info, "scp:kio://kio/data/train/feats.scp"]
          env:
            - name: KIO_TOKEN
              valueFrom:
                secretKeyRef: {name: kio-tokens, key: tokens}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
