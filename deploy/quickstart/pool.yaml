# Three workers that run the sample workflows.
apiVersion: hostpool.dev/v1alpha1
kind: WorkflowHostPool
metadata:
  name: quickstart
spec:
  image: hostpool:0.1.0
  replicas: 3
  database:
    secretKeyRef: {name: trial-postgres, key: uri}
  workflows:
    configMapRef: {name: sample-workflows}
---
# A pool needs no Service. This one gives a name to any of its pods: kubectl exec service/quickstart -- hostpool ...
apiVersion: v1
kind: Service
metadata:
  name: quickstart
spec:
  clusterIP: None
  selector: {hostpool.dev/pool: quickstart}
