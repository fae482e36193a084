# Turns on every optional part, for the linter and the tests.
api:
  enabled: true
  database:
    secretKeyRef: {name: database, key: uri}
    caSecretKeyRef: {name: database-ca, key: ca.crt}
    directSecretKeyRef: {name: database, key: uri}
  tokenSecretKeyRef: {name: api, key: token}
  ingress: {enabled: true, className: nginx, host: hostpool.example.org, tlsSecretName: tls, annotations: {note: annotated}}
  extraVolumes: [{name: blobs, emptyDir: {}}]
  extraVolumeMounts: [{name: blobs, mountPath: /blobs}]
dashboard: {enabled: true, annotations: {grafana_folder: Workflows}}
extraVolumes: [{name: roots, configMap: {name: roots}}]
extraVolumeMounts: [{name: roots, mountPath: /etc/roots}]
extraObjects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-object"}}
  - |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      name: {{ .Release.Name }}-text
serviceMonitor: {enabled: true, labels: {release: prometheus}}
podMonitor: {enabled: true}
prometheusRule: {enabled: true}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  apiFrom: [{podSelector: {}}]
  egress: [{ports: [{port: 53, protocol: UDP}, {port: 443}, {port: 6443}, {port: 5432}]}]
class: blue
commonLabels: {team: platform}
imagePullSecrets: [{name: registry}]
extraEnv: [{name: NO_COLOR, value: "1"}]
podAnnotations: {note: annotated}
podLabels: {tier: control}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: dedicated, operator: Exists}]
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector: {matchLabels: {app.kubernetes.io/name: hostpool}}
priorityClassName: system-cluster-critical
