{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $egress := .egress }}
{{- $callers := dict "operator" .metricsFrom }}
{{- if $.Values.api.enabled }}{{ $_ := set $callers "api" .apiFrom }}{{ end }}
{{- range $component, $peers := $callers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "hostpool.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "hostpool.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress{{ if $egress }}, Egress{{ end }}]
  {{- with $peers }}
  ingress:
    - ports: [{port: http}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  {{- with $egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
