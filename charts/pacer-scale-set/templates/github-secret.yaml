{{- if kindIs "map" .Values.githubConfigSecret }}
apiVersion: v1
kind: Secret
metadata: {{- include "set.metadata" (dict "root" . "name" (printf "%s-github-secret" (include "set.prefix" .))
  "meta" "githubConfigSecret" "protected" true) | nindent 2 }}
data:
  {{- range $key, $value := .Values.githubConfigSecret }}
  {{- if $value }}
  {{ quote $key }}: {{ include "set.text" $value | b64enc | quote }}
  {{- end }}
  {{- end }}
{{- end }}
