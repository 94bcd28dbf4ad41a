{{- if gt (int (include "skilldesk.replicas" .)) 1 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "skilldesk.metadata" (list . "" "server") | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* While the database is down every replica is unready, which should not stop a node's drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "skilldesk.labels" (list . "server") | nindent 6 }}
{{- end }}
