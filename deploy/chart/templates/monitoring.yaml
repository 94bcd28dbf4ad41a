{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "skilldesk.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "skilldesk.labels" (list . "metrics") | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "skilldesk.labels" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- /* Each release's rules look at its own pods alone. */}}
{{- $own := printf `job="skilldesk",namespace="%s",service="%s-metrics"` .Release.Namespace (include "skilldesk.name" .) }}
{{- $group := first (.Files.Get "alerts.yaml" | replace `job="skilldesk"` $own | fromYaml).groups }}
{{- $unknown := .Values.prometheusRule.without | default list }}
{{- $rules := list }}
{{- range $group.rules }}
{{- if has .alert $unknown }}
{{- $unknown = without $unknown .alert }}
{{- else }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "prometheusRule.without has %s, which is no alert" (first .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "skilldesk.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "skilldesk.labels" (list . "metrics") | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
