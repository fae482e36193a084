{{- with .Values.api.ingress }}
{{- if .enabled }}
{{- if not $.Values.api.enabled }}{{ fail "api.ingress.enabled needs api.enabled" }}{{ end }}
{{- $host := required "api.ingress.enabled needs api.ingress.host" .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "hostpool.metadata" (list $ "api") | nindent 2 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "hostpool.fullname" $ }}-api, port: {name: http}}
{{- end }}
{{- end }}
