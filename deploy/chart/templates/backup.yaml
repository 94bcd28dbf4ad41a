{{- $backup := .Values.backup }}
{{- if $backup.enabled }}
{{- $ca := and .Values.tls.enabled .Values.tls.caKey }}
{{- $mutual := .Values.tls.clientCaSecret -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "skilldesk.metadata" (list . "-backup" "backup") | nindent 2 }}
spec:
  schedule: {{ quote $backup.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  suspend: {{ eq (include "skilldesk.replicas" .) "0" }}
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: {{ int $backup.deadlineSeconds }}
      template:
        {{- include "skilldesk.pod" (list . "backup") | nindent 8 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "skilldesk.container" . | nindent 14 }}
              args:
                - backup
                - /backups
                - --keep={{ int $backup.keep }}
                - {{ printf "--server=%s" ($backup.server | default (include "skilldesk.url" .)) | quote }}
                {{- if $ca }}
                - --ca=/etc/skilldesk/ca/ca.crt
                {{- end }}
                {{- if $mutual }}
                - --cert=/etc/skilldesk/client/tls.crt
                - --key=/etc/skilldesk/client/tls.key
                {{- end }}
              env:
                - name: SKILLDESK_TOKEN
                  valueFrom:
                    secretKeyRef:
                      name: {{ $backup.tokenSecret | default (include "skilldesk.adminSecret" .) | quote }}
                      key: {{ ternary .Values.adminToken.key "token" (empty $backup.tokenSecret) | quote }}
              resources:
                {{- toYaml .Values.jobResources | nindent 16 }}
              volumeMounts:
                - name: backups
                  mountPath: /backups
                {{- if $ca }}
                - name: ca
                  mountPath: /etc/skilldesk/ca
                  readOnly: true
                {{- end }}
                {{- if $mutual }}
                - name: client
                  mountPath: /etc/skilldesk/client
                  readOnly: true
                {{- end }}
          volumes:
            - name: backups
              persistentVolumeClaim:
                claimName: {{ required "set backup.claim to a claim for the backups" $backup.claim | quote }}
            {{- if $ca }}
            {{- include "skilldesk.secretVolume" (list "ca" (include "skilldesk.tlsSecret" .) (dict "ca.crt" $ca)) | nindent 12 }}
            {{- end }}
            {{- if $mutual }}
            {{- $secret := required "with tls.clientCaSecret, set backup.clientCertSecret" $backup.clientCertSecret }}
            {{- include "skilldesk.secretVolume" (list "client" $secret (dict "tls.crt" "tls.crt" "tls.key" "tls.key")) | nindent 12 }}
            {{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- $servers := dict "podSelector" (dict "matchLabels" (include "skilldesk.labels" (list . "server") | fromYaml)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "skilldesk.metadata" (list . "-backup" "backup") | nindent 2 }}
spec:
  {{- include "skilldesk.policy" (list . "backup" (list (dict "to" (list $servers) "ports" (list (dict "port" 7420))))) | nindent 2 }}
{{- end }}
{{- end }}
