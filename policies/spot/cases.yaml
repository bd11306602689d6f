# yaml-language-server: $schema=../../schemas/cases.schema.json
x-placements:
  - &spot {nodeSelector: {karpenter.sh/capacity-type: spot}}
  - &on-demand {nodeSelector: {karpenter.sh/capacity-type: on-demand}}
x-preempted: &preempted {kind: disruption, reason: TerminationByKubelet, placement: *spot}
defaults:
  decision: placement
  clamps: []

cases:
  - name: pods go to spot nodes, and keep the template's selector
    facts:
      template: {nodeSelector: {kubernetes.io/arch: arm64}}
    expect:
      placement:
        nodeSelector: {karpenter.sh/capacity-type: spot, kubernetes.io/arch: arm64}
        tolerations: [{key: spot}]

  - name: two preemptions are not enough
    facts:
      history: [{<<: *preempted, at: 2m ago}, {<<: *preempted, at: 1m ago}]
    expect: {placement: *spot}

  - name: three preemptions move pods to on-demand nodes
    facts:
      history: [{<<: *preempted, at: 44m ago}, {<<: *preempted, at: 35m ago}, {<<: *preempted, at: 29m ago}]
    expect:
      placement: {<<: *on-demand, tolerations: []}

  - name: half an hour after the last they return
    facts:
      history: [{<<: *preempted, at: 44m ago}, {<<: *preempted, at: 35m ago}, {<<: *preempted, at: 30m ago}]
    expect: {placement: *spot}

  - name: preemptions far apart do not count
    facts:
      history: [{<<: *preempted, at: 17m ago}, {<<: *preempted, at: 9m ago}, {<<: *preempted, at: 1m ago}]
    expect: {placement: *spot}

  - name: a pod that found no node counts
    settings: {incidents: 1}
    facts:
      history: [{kind: unschedulable, at: 1m ago, placement: *spot}]
    expect: {placement: *on-demand}

  - name: crashes, deleted pods and trouble on on-demand nodes do not count
    settings: {incidents: 1}
    facts:
      history:
        - {kind: failure, reason: OOMKilled, at: 3m ago, placement: *spot}
        - {kind: disruption, reason: Deleted, at: 2m ago, placement: *spot}
        - {kind: unschedulable, at: 1m ago, placement: *on-demand}
    expect: {placement: *spot}

  - name: as a namespace's policy it needs leave to add its toleration
    fromNamespace: [spot]
    expect:
      placement: {tolerations: []}
    clamps: [namespace-allow-list]

  - name: with that leave it adds it
    fromNamespace: [spot]
    limits: {tolerationKeys: [spot]}
    expect:
      placement: {tolerations: [{key: spot}]}

  - name: GitHub is offered less while pods find no node
    decision: scale
    set: {maximum: 50}
    facts:
      runners: {busy: 4, starting: 6, unschedulable: 6}
    expect: {capacity: 5}

  - name: otherwise it is offered the maximum
    decision: scale
    set: {maximum: 50}
    facts:
      runners: {busy: 4, starting: 6}
    expect: {capacity: 50}

  - name: a pod with no node is placed anew after three minutes
    decision: health
    facts: {state: starting, waitingReason: Unschedulable, inState: 3m}
    expect: {action: replace, failure: false}

  - name: until then it waits
    decision: health
    facts: {state: starting, waitingReason: Unschedulable, inState: 1m}
    expect: {action: keep, askAgain: 2m}
