{{- /* Takes (list $ KIND VALUES). */}}
{{- define "hostpool.monitoringHead" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ index . 1 }}
metadata:
  {{- include "hostpool.metadata" (list (first .) "operator") | nindent 2 }}
    {{- with (last .).labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- if .Values.serviceMonitor.enabled }}
{{- include "hostpool.monitoringHead" (list $ "ServiceMonitor" .Values.serviceMonitor) }}
spec:
  selector:
    matchLabels:
      {{- include "hostpool.selector" (list $ "operator") | nindent 6 }}
  endpoints:
    - {port: http, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}

{{- if .Values.podMonitor.enabled }}
{{- include "hostpool.monitoringHead" (list $ "PodMonitor" .Values.podMonitor) }}
spec:
  {{- with .Values.namespaces }}
  namespaceSelector: {matchNames: {{ toJson . }}}
  {{- else }}
  namespaceSelector: {any: true}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: hostpool-worker}
  podMetricsEndpoints:
    - {port: http, interval: {{ .Values.podMonitor.interval }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- include "hostpool.monitoringHead" (list $ "PrometheusRule" .Values.prometheusRule) }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
