{{- /* Each is made only if the values name none, and an upgrade keeps what the cluster has. */}}
{{- if not .Values.adminToken.secret }}
{{- $held := (lookup "v1" "Secret" .Release.Namespace (include "skilldesk.adminSecret" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "skilldesk.metadata" (list . "-admin" "server") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{ quote .Values.adminToken.key }}: {{ get $held .Values.adminToken.key | default (randAlphaNum 48 | b64enc) }}
{{- end }}
{{- if and .Values.tls.enabled (not .Values.tls.secret) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "skilldesk.tlsSecret" .)).data }}
{{- if not $data }}
{{- $name := include "skilldesk.name" . }}
{{- $host := printf "%s.%s" $name .Release.Namespace }}
{{- $names := list $name $host (print $host ".svc") (print $host ".svc.cluster.local") "localhost" }}
{{- $ca := genCA (print $name "-ca") 365 }}
{{- $pair := genSignedCert $name (list "127.0.0.1") (concat $names .Values.tls.extraNames) 365 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "skilldesk.metadata" (list . "-tls" "server") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data:
  {{- toYaml $data | nindent 2 }}
{{- end }}
