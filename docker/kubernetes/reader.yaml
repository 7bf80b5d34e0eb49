# Opens a data dir through the Service. A trainer's pod needs the same URL and the same variable.
# A Dataset waits a minute for the servers to start, and the Job tries again if they take longer.
apiVersion: batch/v1
kind: Job
metadata:
  name: kio-reader
spec:
  backoffLimit: 4
  template:
    spec:
      automountServiceAccountToken: false
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reader
          image: kio
          imagePullPolicy: IfNotPresent
          command: [python, -c, "import sys, kio_client as kio; print(kio.Dataset(sys.argv[1]))"]
          args: ["kio://kio/data/train"]
          env:
            - name: KIO_TOKEN
              valueFrom:
                secretKeyRef: {name: kio-tokens, key: tokens}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
