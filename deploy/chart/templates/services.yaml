{{- $service := .Values.service }}
{{- $needsClientAddress := eq $service.type "LoadBalancer" }}
{{- range ternary (.Values.networkPolicy.clients | default list) list .Values.networkPolicy.enabled }}
{{- $needsClientAddress = or $needsClientAddress (hasKey . "ipBlock") }}
{{- end -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "skilldesk.metadata" (list . "" "server") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy | default (ternary "Local" "Cluster" $needsClientAddress) }}
  {{- end }}
  selector:
    {{- include "skilldesk.labels" (list . "server") | nindent 4 }}
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ ternary "tls" "grpc" .Values.tls.enabled }}
---
{{- /* Apart from the first, so that a load balancer never exposes the metrics. */}}
apiVersion: v1
kind: Service
metadata:
  {{- include "skilldesk.metadata" (list . "-metrics" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "skilldesk.labels" (list . "server") | nindent 4 }}
  ports:
    - name: metrics
      port: 7421
      targetPort: metrics
{{- if .Values.console.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "skilldesk.metadata" (list . "-console" "console") | nindent 2 }}
spec:
  {{- /* A session is kept by the replica that it was opened on. */}}
  sessionAffinity: ClientIP
  selector:
    {{- include "skilldesk.labels" (list . "server") | nindent 4 }}
  ports:
    - name: console
      port: 7422
      targetPort: console
      appProtocol: {{ ternary "https" "http" .Values.tls.enabled }}
{{- end }}
