{{/* Short enough for a CronJob's name, which has at most 52 characters, and for the restore Job's. */}}
{{- define "skilldesk.name" -}}
{{- $name := ternary .Release.Name (printf "%s-skilldesk" .Release.Name) (contains "skilldesk" .Release.Name) -}}
{{- if gt (len $name) 45 -}}
{{- printf "%s-%s" (trunc 36 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* Takes the root and a component: server, backup or restore. */}}
{{- define "skilldesk.labels" -}}
app.kubernetes.io/name: skilldesk
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root, a suffix for the name, and a component. */}}
{{- define "skilldesk.metadata" -}}
name: {{ include "skilldesk.name" (first .) }}{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "skilldesk.labels" (list (first .) (last .)) | nindent 2 }}
{{- end }}

{{- define "skilldesk.adminSecret" -}}
{{ .Values.adminToken.secret | default (printf "%s-admin" (include "skilldesk.name" .)) }}
{{- end }}

{{- define "skilldesk.tlsSecret" -}}
{{ .Values.tls.secret | default (printf "%s-tls" (include "skilldesk.name" .)) }}
{{- end }}

{{- define "skilldesk.dataClaim" -}}
{{ .Values.store.sled.claim | default (printf "%s-data" (include "skilldesk.name" .)) }}
{{- end }}

{{- define "skilldesk.url" -}}
{{ ternary "https" "http" .Values.tls.enabled }}://{{ include "skilldesk.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
{{- end }}

{{- define "skilldesk.replicas" -}}
{{- $sled := eq .Values.store.kind "sled" -}}
{{- $replicas := ternary (ternary 1 3 $sled) (int .Values.replicas) (kindIs "invalid" .Values.replicas) -}}
{{- if and $sled (gt $replicas 1) -}}
{{- fail "sled is for one replica; for more, set store.kind=postgres" -}}
{{- end -}}
{{- ternary $replicas 0 (empty .Values.restore.file) -}}
{{- end }}

{{/* Takes the root and a component. It ends inside the pod's spec. */}}
{{- define "skilldesk.pod" -}}
{{- $values := (first .).Values -}}
metadata:
  labels:
    {{- merge (include "skilldesk.labels" . | fromYaml) $values.podLabels | toYaml | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "skilldesk.name" (first .) }}
  automountServiceAccountToken: false
  {{- /* A Service named skilldesk would add variables with the prefix that the program reads its flags from. */}}
  enableServiceLinks: false
  securityContext:
    {{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
    {{- mergeOverwrite $restricted ($values.podSecurityContext | default dict) | toYaml | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $field := list "nodeSelector" "tolerations" "priorityClassName" }}
  {{- with get $values $field }}
  {{- dict $field . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "skilldesk.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* What every container of the skilldesk image has. */}}
{{- define "skilldesk.container" -}}
{{- $image := .Values.image -}}
{{- $repository := required "set image.repository to where you pushed the image that deploy/Dockerfile builds" $image.repository -}}
{{- $version := ternary (printf ":%s" ($image.tag | default .Chart.AppVersion)) (printf "@%s" $image.digest) (empty $image.digest) -}}
image: {{ print $repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- include "skilldesk.confined" . | nindent 2 }}
{{- end }}

{{/* The store, for the server and the restore alike: a variable, and perhaps a volume and its mount. */}}
{{- define "skilldesk.storeEnv" -}}
{{- if eq .Values.store.kind "sled" -}}
{{- /* Below the mount, whose top may have a lost+found. */ -}}
- name: SKILLDESK_DATA
  value: /var/lib/skilldesk/store
{{- else -}}
- name: SKILLDESK_STORE
  valueFrom:
    secretKeyRef:
      name: {{ required "set store.postgres.secret to a Secret with the database's URL" .Values.store.postgres.secret | quote }}
      key: {{ quote .Values.store.postgres.key }}
{{- end }}
{{- end }}

{{- define "skilldesk.storeMount" -}}
{{- if eq .Values.store.kind "sled" -}}
- name: data
  mountPath: /var/lib/skilldesk
{{- else if .Values.store.postgres.caSecret -}}
- name: postgres-ca
  mountPath: /etc/skilldesk/postgres
  readOnly: true
{{- end }}
{{- end }}

{{- define "skilldesk.storeVolume" -}}
{{- if eq .Values.store.kind "sled" -}}
- name: data
  persistentVolumeClaim:
    claimName: {{ include "skilldesk.dataClaim" . | quote }}
{{- else if .Values.store.postgres.caSecret -}}
{{ include "skilldesk.secretVolume" (list "postgres-ca" .Values.store.postgres.caSecret (dict "ca.crt" "ca.crt")) }}
{{- end }}
{{- end }}

{{/* Takes a volume's name, a Secret's, and a key for each file. No other key, such as a CA's own, is mounted. */}}
{{- define "skilldesk.secretVolume" -}}
- name: {{ first . }}
  secret:
    secretName: {{ index . 1 | quote }}
    defaultMode: 288 # 0440
    items:
      {{- range $path, $key := last . }}
      - key: {{ quote $key }}
        path: {{ $path }}
      {{- end }}
{{- end }}

{{/* Takes the root, a component and its egress rules. It shuts all else, but for DNS if there is anywhere to go. */}}
{{- define "skilldesk.policy" -}}
podSelector:
  matchLabels:
    {{- include "skilldesk.labels" (initial .) | nindent 4 }}
policyTypes: [Ingress, Egress]
{{- with concat (last .) ((first .).Values.networkPolicy.extraEgress | default list) }}
egress:
  - ports:
      - {port: 53, protocol: UDP}
      - {port: 53, protocol: TCP}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
