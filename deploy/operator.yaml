# Generated from charts/hostpool by `make generate`.
# To install without Helm: kubectl apply -f crds -f deploy/operator.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: hostpool-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hostpool-operator
  namespace: "hostpool-system"
  labels:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
spec:
  # Neither a single replica nor a broken one blocks a node drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hostpool
      app.kubernetes.io/instance: "hostpool"
      app.kubernetes.io/component: operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostpool-operator
  namespace: "hostpool-system"
  labels:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: hostpool
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/version: 0.1.0
  name: hostpool-operator
rules:
  # Pools are its input. It patches one only to remove a promote, abort or restart annotation that it has carried out.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostpools]
    verbs: [get, list, watch, patch]
  # To report on them.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostpools/status]
    verbs: [patch]
  # To make a pool the owner of its children, where the API server checks who may.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostpools/finalizers]
    verbs: [update]
  # The record of each revision.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostrevisions]
    verbs: [get, list, watch, create, patch, delete]
  # Each revision's pods.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  # So that a node drain takes a revision's pods one at a time.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # To read workflow files and notice edits (it watches metadata only), and to keep each revision's snapshot of them.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # To see readiness and ended containers, to set the deletion cost that makes idle pods go first, to correct the image of
  # a pod whose tag has moved, and to delete a pod that a restart has drained.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # To read the Secrets that a pool names. It can neither list nor watch them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # To announce each transition.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostpool-view
  labels:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # Whoever may see Deployments may see pools.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostpools, workflowhostpools/scale, workflowhostrevisions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostpool-edit
  labels:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Whoever may edit Deployments may edit pools.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostpools, workflowhostpools/scale]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: hostpool
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/version: 0.1.0
  name: hostpool-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hostpool-operator}
subjects:
  - {kind: ServiceAccount, name: hostpool-operator, namespace: "hostpool-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: hostpool
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/version: 0.1.0
  name: hostpool-operator-election
  namespace: hostpool-system
rules:
  # To elect a leader. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hostpool-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: hostpool
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/version: 0.1.0
  name: hostpool-operator-election
  namespace: hostpool-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hostpool-operator-election}
subjects:
  - {kind: ServiceAccount, name: hostpool-operator, namespace: "hostpool-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: hostpool-operator
  namespace: "hostpool-system"
  labels:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
spec:
  # Only for metrics, which are read from each pod.
  clusterIP: None
  ports:
    - {name: http, port: 8080, targetPort: http}
  selector:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hostpool-operator
  namespace: "hostpool-system"
  labels:
    app.kubernetes.io/name: hostpool
    app.kubernetes.io/instance: "hostpool"
    app.kubernetes.io/component: operator
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: hostpool
      app.kubernetes.io/instance: "hostpool"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hostpool
        app.kubernetes.io/instance: "hostpool"
        app.kubernetes.io/component: operator
        app.kubernetes.io/version: "0.1.0"
    spec:
      serviceAccountName: hostpool-operator
      # A Service named hostpool-* would set variables that read as flags.
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "hostpool:0.1.0"
          imagePullPolicy: IfNotPresent
          command: ["/usr/local/bin/hostpool-operator"]
          env:
            - {name: HOSTPOOL_LISTEN, value: "[::]:8080"}
            - {name: HOSTPOOL_LOG_FORMAT, value: text}
            - {name: HOSTPOOL_LOG_LEVEL, value: "info"}
            - {name: HOSTPOOL_LEASE_NAME, value: hostpool-operator}
            - {name: HOSTPOOL_LEASE_DURATION, value: 15s}
            - {name: HOSTPOOL_SECRET_POLL_INTERVAL, value: 15s}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: hostpool
                    app.kubernetes.io/instance: "hostpool"
                    app.kubernetes.io/component: operator
