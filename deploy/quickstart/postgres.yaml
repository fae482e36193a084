# A PostgreSQL for a trial only: its password is public, and its data goes with its pod.
apiVersion: v1
kind: Secret
metadata:
  name: trial-postgres
stringData:
  password: trial
  uri: postgres://hostpool:trial@trial-postgres:5432/hostpool
---
apiVersion: v1
kind: Service
metadata:
  name: trial-postgres
spec:
  selector: {app.kubernetes.io/name: trial-postgres}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trial-postgres
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: trial-postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trial-postgres}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:18
          env:
            - {name: POSTGRES_USER, value: hostpool}
            - {name: POSTGRES_PASSWORD, valueFrom: {secretKeyRef: {name: trial-postgres, key: password}}}
          ports: [{containerPort: 5432}]
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=hostpool]}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /var/lib/postgresql}]
      volumes: [{name: data, emptyDir: {}}]
