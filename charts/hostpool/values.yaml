# The image holds both `hostpool` and `hostpool-operator`.
image:
  repository: hostpool
  # The chart's appVersion if empty.
  tag: ""
  # sha256:...; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One replica leads, and the others stand by.
replicaCount: 2

# The namespaces whose pools it manages, with a Role in each and no ClusterRole. All of them if empty.
namespaces: []
# It manages only the pools labelled `hostpool.dev/class` with this value; if empty, only those without that label.
class: ""
# How long a leader that has crashed keeps the Lease.
leaseDuration: 15s
# How often it reads each pool's Secrets, which it may not watch, to notice a rotation.
secretPollInterval: 15s

# text or json.
logFormat: text
logLevel: info

crds:
  # They upgrade with the chart, and stay when it is uninstalled. Turn this off in a second release,
  # or where an administrator applies crds/.
  install: true

rbac:
  create: true
  # Lets the built-in view, edit and admin roles see and edit pools. Ignored with `namespaces`.
  aggregate: true

serviceAccount:
  create: true
  # The operator's name if empty.
  name: ""
  annotations: {}

# The names of the objects start with this, in place of the release's name.
fullnameOverride: ""
commonLabels: {}

# The operator's pods.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# If empty, replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

# For the operator's pods and the API's. These pass the `restricted` Pod Security level.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# The HTTP API and the console, for one database.
api:
  enabled: false
  replicaCount: 2
  # Secrets in the release's namespace, each as {name, key}.
  database:
    secretKeyRef: {}
    # For a private certificate authority.
    caSecretKeyRef: {}
    # Past a transaction pooler, so that waiting for a run needs no polling.
    directSecretKeyRef: {}
    schema: hostpool
  # The bearer token that callers must send.
  tokenSecretKeyRef: {}
  service:
    type: ClusterIP
    port: 8080
    annotations: {}
  ingress:
    enabled: false
    className: ""
    annotations: {}
    # The console needs the root of a host name.
    host: ""
    # The Secret with the host's certificate. Without TLS here or further out, the token travels in the clear.
    tlsSecretName: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# These three need the Prometheus Operator. `labels` are for its selectors.
# Scrapes the operator.
serviceMonitor: {enabled: false, interval: 30s, labels: {}}
# Scrapes the workers of every pool that this release manages.
podMonitor: {enabled: false, interval: 30s, labels: {}}
# The alerts in files/alerts.yaml.
prometheusRule: {enabled: false, labels: {}}

# The Grafana dashboard as a ConfigMap, with the label that Grafana's sidecar looks for.
dashboard:
  enabled: false
  # The release's if empty.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # The peers that may read the operator's metrics, and those that may call the API. Nobody if empty.
  metricsFrom: []
  apiFrom: []
  # Egress rules, which must allow DNS, the Kubernetes API and every pool's database. No limit if empty.
  egress: []

# More objects for the release, such as an HTTPRoute or an ExternalSecret. Each is an object or YAML text, and is a template.
extraObjects: []
