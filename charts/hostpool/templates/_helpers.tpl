{{/* Leaves room for a suffix within the 63 characters of a Service's name. */}}
{{- define "hostpool.fullname" -}}
{{- $ofRelease := ternary .Release.Name (printf "%s-hostpool" .Release.Name) (contains "hostpool" .Release.Name) }}
{{- .Values.fullnameOverride | default $ofRelease | trunc 47 | trimSuffix "-" }}
{{- end }}

{{- define "hostpool.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (printf "%s-operator" (include "hostpool.fullname" .)) }}
{{- end }}

{{- define "hostpool.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The templates below take (list $ COMPONENT), where the component is "operator" or "api". */}}

{{- define "hostpool.selector" -}}
app.kubernetes.io/name: hostpool
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "hostpool.labels" -}}
{{- $root := first . -}}
{{ include "hostpool.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- with $root.Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* It ends with the labels, so that a caller can add some. */}}
{{- define "hostpool.metadata" -}}
name: {{ include "hostpool.fullname" (first .) }}-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "hostpool.labels" . | nindent 2 }}
{{- end }}
