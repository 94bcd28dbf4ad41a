{{- /*
No volumeClaimTemplate: a restore must fill the claim before any server has run, and a template's size cannot change.
*/}}
{{- if and (eq .Values.store.kind "sled") .Values.store.sled.create -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "skilldesk.dataClaim" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "skilldesk.labels" (list . "server") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.sled.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.store.sled.size }}
{{- end }}
