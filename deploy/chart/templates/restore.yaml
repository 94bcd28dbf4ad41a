{{- /*
A Job and no init container: replicas must not race to restore, nor all need the backups' volume, and a store
that has data must fail the restore where it is seen.
*/}}
{{- define "skilldesk.restorePod" -}}
{{ include "skilldesk.pod" (list . "restore") }}
  restartPolicy: Never
  containers:
    - name: restore
      {{- include "skilldesk.container" . | nindent 6 }}
      args:
        - restore
        - {{ printf "/backups/%s" .Values.restore.file | quote }}
      env:
        {{- include "skilldesk.storeEnv" . | nindent 8 }}
      resources:
        {{- toYaml .Values.jobResources | nindent 8 }}
      volumeMounts:
        - name: backups
          mountPath: /backups
          readOnly: true
        {{- with include "skilldesk.storeMount" . }}
        {{- . | nindent 8 }}
        {{- end }}
  volumes:
    - name: backups
      persistentVolumeClaim:
        claimName: {{ .Values.restore.claim | default .Values.backup.claim | required "set restore.claim to the claim with the backup" | quote }}
        readOnly: true
    {{- with include "skilldesk.storeVolume" . }}
    {{- . | nindent 4 }}
    {{- end }}
{{- end }}

{{- if .Values.restore.file }}
{{- $pod := include "skilldesk.restorePod" . -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job's pod cannot be changed, so another pod makes another Job. */}}
  {{- include "skilldesk.metadata" (list . (printf "-restore-%s" (sha256sum $pod | trunc 8)) "restore") | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    {{- $pod | nindent 4 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skilldesk.metadata" (list . "-restore" "restore") | nindent 2 }}
spec:
  {{- $store := ternary (.Values.networkPolicy.postgres | default list) list (eq .Values.store.kind "postgres") }}
  {{- include "skilldesk.policy" (list . "restore" $store) | nindent 2 }}
{{- end }}
{{- end }}
