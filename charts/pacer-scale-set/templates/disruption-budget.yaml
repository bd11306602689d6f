{{- if (.Values.podDisruptionBudget).enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "set.metadata" (dict "root" . "name" (printf "%s-busy" (include "set.prefix" .))
  "meta" "podDisruptionBudget") | nindent 2 }}
spec:
  maxUnavailable: 0
  selector:
    matchLabels:
      actions.github.com/scale-set-name: {{ include "set.name" . | quote }}
      actions.github.com/runner-busy: "true"
{{- end }}
