{{- /* What Pacer uses beyond the Role that ARC's scale-set chart grants. */ -}}
{{- define "pacer.rules.runners" }}
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- $namespaces := concat (include "pacer.watched" . | fromJsonArray) ((.Values.rbac).runnerNamespaces | default list) }}
{{- include "pacer.grant" (dict "root" . "purpose" "runners" "rules" (include "pacer.rules.runners" .)
  "namespaces" $namespaces "everywhere" (.Values.rbac).allRunnerNamespaces) }}
