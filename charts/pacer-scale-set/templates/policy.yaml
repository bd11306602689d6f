{{- with .Values.policy }}
{{- /* By namespace too: in the operator's own, a policy is the whole cluster's. */}}
{{- $labels := dict
  "actions.github.com/scale-set-name" (include "set.name" $)
  "actions.github.com/scale-set-namespace" (include "set.namespace" $) }}
apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata: {{- include "set.metadata" (dict "root" $ "name" (include "set.name" $) "meta" "runnerPolicy") | nindent 2 }}
spec: {{- set (deepCopy .) "selector" (dict "matchLabels" $labels) | toYaml | nindent 2 }}
{{- end }}
