{{- if gt (int .Values.replicaCount) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "pacer.name" . | quote }}
  namespace: {{ include "pacer.namespace" . | quote }}
  labels: {{- include "pacer.labels" (list .) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "pacer.selector" . | nindent 6 }}
{{- end }}
