apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "skilldesk.metadata" (list . "" "server") | nindent 2 }}
automountServiceAccountToken: false
