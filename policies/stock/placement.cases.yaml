# yaml-language-server: $schema=../../schemas/cases.schema.json
policy: stock
x-template: &template
  nodeSelector: {kubernetes.io/arch: arm64}
  tolerations: [{key: ci, operator: Exists, effect: NoSchedule}]
  priorityClass: ci
  requests: {cpu: 500m}
  limits: {memory: 4Gi}
defaults:
  decision: placement
  clamps: []

cases:
  - name: nothing is added to an empty template
    expect:
      placement: {nodeSelector: {}, tolerations: [], priorityClass: null, requests: {}, limits: {}}

  - name: the template stands, whatever happened before
    facts:
      template: *template
      history: [{kind: failure, reason: OOMKilled, at: 1m ago}, {kind: unschedulable, at: now}]
    expect: {placement: *template}
