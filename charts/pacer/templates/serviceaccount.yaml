{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "pacer.serviceAccount" . | quote }}
  namespace: {{ include "pacer.namespace" . | quote }}
  labels: {{- include "pacer.labels" (list .) | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- include "pacer.strings" (list .) | nindent 4 }}
  {{- end }}
{{- end }}
