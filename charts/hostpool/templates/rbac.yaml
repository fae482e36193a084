{{/* A role and its binding to the operator. Takes (list $ NAME NAMESPACE RULES); with no namespace it is cluster-wide. */}}
{{- define "hostpool.grant" }}
{{- $root := first . }}
{{- $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" (index . 1) "labels" (include "hostpool.labels" (list $root "operator") | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- last . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 1 }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "hostpool.serviceAccount" $root }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}

{{- define "hostpool.leaseRules" -}}
# To elect a leader. RBAC cannot limit `create` to a name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, update]
{{- end }}

{{- $name := printf "%s-operator" (include "hostpool.fullname" .) }}
{{- $labels := include "hostpool.labels" (list $ "operator") }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "hostpool.serviceAccount" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- include "hostpool.grant" (list $ (print $name "-election") .Release.Namespace (include "hostpool.leaseRules" $name)) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "hostpool.grant" (list $ $name . (include "hostpool.rules" $)) }}
{{- end }}

{{- if and .Values.rbac.aggregate (not .Values.namespaces) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "hostpool.fullname" . }}-view
  labels:
    {{- $labels | nindent 4 }}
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
  name: {{ include "hostpool.fullname" . }}-edit
  labels:
    {{- $labels | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # Whoever may edit Deployments may edit pools.
  - apiGroups: [hostpool.dev]
    resources: [workflowhostpools, workflowhostpools/scale]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
{{- end }}
