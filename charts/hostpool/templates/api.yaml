{{- define "hostpool.apiEnv" }}
{{- $_ := required "api.enabled needs api.database.secretKeyRef: the name and key of a Secret with the database's URL" .database.secretKeyRef.name }}
{{- $_ := required "api.enabled needs api.tokenSecretKeyRef: the name and key of a Secret with the token that callers must send" .tokenSecretKeyRef.name }}
- {name: HOSTPOOL_SCHEMA, value: {{ quote .database.schema }}}
{{- range $name, $ref := dict
  "DATABASE_URL" .database.secretKeyRef "HOSTPOOL_DATABASE_CA" .database.caSecretKeyRef
  "HOSTPOOL_DATABASE_DIRECT_URL" .database.directSecretKeyRef "HOSTPOOL_API_TOKEN" .tokenSecretKeyRef }}
{{- if $ref }}
- {name: {{ $name }}, valueFrom: {secretKeyRef: {{ toJson $ref }}}}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.api.enabled }}
{{- include "hostpool.workload" (dict
  "root" $ "component" "api" "values" .Values.api "command" (list "/usr/local/bin/hostpool" "serve")
  "env" (include "hostpool.apiEnv" .Values.api) "readiness" "/healthz" "needsTmp" true) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hostpool.metadata" (list $ "api") | nindent 2 }}
  {{- with .Values.api.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.api.service.type }}
  ports:
    - {name: http, port: {{ .Values.api.service.port }}, targetPort: http}
  selector:
    {{- include "hostpool.selector" (list $ "api") | nindent 4 }}
{{- end }}
