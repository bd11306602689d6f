{{- $name := include "pacer.name" . }}
{{- $namespace := include "pacer.namespace" . }}
{{- with include "pacer.metricsPort" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name | replace "." "-" }}-metrics
  namespace: {{ $namespace | quote }}
  labels: {{- include "pacer.labels" (list $) | nindent 4 }}
spec:
  # Headless, since each replica has its own figures; and one that is not ready is worth scraping too.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "pacer.selector" $ | nindent 4 }}
  ports:
    - {name: metrics, port: {{ . }}, targetPort: metrics}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "pacer.labels" (list . .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "pacer.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval | quote }}
      # The `namespace` of a series is its set's, not the operator's.
      honorLabels: true
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "pacer.labels" (list . .Values.prometheusRule.labels) | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $namespace | quote }}
  labels: {{- include "pacer.labels" (list . .Values.grafanaDashboard.labels) | nindent 4 }}
  {{- with .Values.grafanaDashboard.annotations }}
  annotations: {{- include "pacer.strings" (list .) | nindent 4 }}
  {{- end }}
data:
  pacer.json: {{ .Files.Get "monitoring/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
