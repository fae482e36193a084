{{/*
A component's Deployment and PodDisruptionBudget. Takes a dict of:
root, component, values (its own part of them), command, env (as YAML), readiness (a path), and optionally serviceAccount
and needsTmp.
*/}}
{{- define "hostpool.workload" -}}
{{- $id := list .root .component }}
{{- $volumes := .values.extraVolumes | default list }}
{{- $mounts := .values.extraVolumeMounts | default list }}
{{- if .needsTmp }}
{{- $volumes = append $volumes (dict "name" "tmp" "emptyDir" dict) }}
{{- $mounts = append $mounts (dict "name" "tmp" "mountPath" "/tmp") }}
{{- end }}
{{- $shared := .root.Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hostpool.metadata" $id | nindent 2 }}
spec:
  replicas: {{ .values.replicaCount }}
  selector:
    matchLabels:
      {{- include "hostpool.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hostpool.labels" $id | nindent 8 }}
        {{- with .values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- with .serviceAccount }}
      serviceAccountName: {{ . }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      # A Service named hostpool-* would set variables that read as flags.
      enableServiceLinks: false
      securityContext:
        {{- toYaml $shared.podSecurityContext | nindent 8 }}
      containers:
        - name: {{ .component }}
          image: {{ include "hostpool.image" .root | quote }}
          imagePullPolicy: {{ $shared.image.pullPolicy }}
          command: {{ toJson .command }}
          env:
            - {name: HOSTPOOL_LISTEN, value: "[::]:8080"}
            - {name: HOSTPOOL_LOG_FORMAT, value: {{ $shared.logFormat }}}
            - {name: HOSTPOOL_LOG_LEVEL, value: {{ quote $shared.logLevel }}}
            {{- .env | trim | nindent 12 }}
            {{- with .values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: {{ .readiness }}, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $shared.securityContext | nindent 12 }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $asGiven := pick .values "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- range $field, $value := set $asGiven "imagePullSecrets" $shared.imagePullSecrets }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "hostpool.selector" $id | nindent 20 }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hostpool.metadata" $id | nindent 2 }}
spec:
  # Neither a single replica nor a broken one blocks a node drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "hostpool.selector" $id | nindent 6 }}
{{- end }}
