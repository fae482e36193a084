{{- define "hostpool.operatorEnv" }}
- {name: HOSTPOOL_LEASE_NAME, value: {{ include "hostpool.fullname" . }}-operator}
- {name: HOSTPOOL_LEASE_DURATION, value: {{ .Values.leaseDuration }}}
- {name: HOSTPOOL_SECRET_POLL_INTERVAL, value: {{ .Values.secretPollInterval }}}
{{- with .Values.namespaces }}
- {name: HOSTPOOL_NAMESPACES, value: {{ join "," . | quote }}}
{{- end }}
{{- with .Values.class }}
- {name: HOSTPOOL_CLASS, value: {{ quote . }}}
{{- end }}
{{- end }}

{{- include "hostpool.workload" (dict
  "root" $ "component" "operator" "values" .Values "command" (list "/usr/local/bin/hostpool-operator")
  "env" (include "hostpool.operatorEnv" .) "readiness" "/readyz" "serviceAccount" (include "hostpool.serviceAccount" .)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hostpool.metadata" (list $ "operator") | nindent 2 }}
spec:
  # Only for metrics, which are read from each pod.
  clusterIP: None
  ports:
    - {name: http, port: 8080, targetPort: http}
  selector:
    {{- include "hostpool.selector" (list $ "operator") | nindent 4 }}
