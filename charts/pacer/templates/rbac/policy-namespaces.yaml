{{- /* A namespace's policy modules, and credentials for pulling them. */ -}}
{{- define "pacer.rules.policies" }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}

{{- include "pacer.grant" (dict "root" . "purpose" "policies" "rules" (include "pacer.rules.policies" .)
  "namespaces" (.Values.policy).namespaces) }}
