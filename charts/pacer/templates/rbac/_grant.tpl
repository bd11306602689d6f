{{/*
Grants `rules` (YAML text) to Pacer's ServiceAccount: by a ClusterRole if `everywhere`, or else by a Role in each of
`namespaces`. The objects' names end in `purpose`.
*/}}
{{- define "pacer.grant" -}}
{{- $root := .root }}
{{- $name := printf "%s-%s" (include "pacer.name" $root) .purpose }}
{{- $kind := ternary "ClusterRole" "Role" (not (empty .everywhere)) }}
{{- range $namespace := ternary (list "") (.namespaces | default list | uniq) (eq $kind "ClusterRole") }}
{{- $metadata := dict "name" $name "labels" (include "pacer.labels" (list $root) | fromYaml) }}
{{- if $namespace }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- $.rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "pacer.serviceAccount" $root | quote }}
    namespace: {{ include "pacer.namespace" $root | quote }}
{{- end }}
{{- end }}
