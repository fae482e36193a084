{{/* What the operator may do wherever it manages pools. */}}
{{- define "hostpool.rules" -}}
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
{{- end }}
