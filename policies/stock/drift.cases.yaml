# yaml-language-server: $schema=../../schemas/cases.schema.json
policy: stock
x-image: &image {path: /spec/containers/0/image, old: '"runner:1"', new: '"runner:2"'}
defaults:
  decision: drift
  facts: {idle: 30}
  clamps: []

cases:
  - name: a new image is proved by one runner first
    facts: {changes: [*image]}
    expect: {responses: [replace], rollout: roll, batch: 1, reason: /spec/containers/0/image}

  - name: while new runners only fail, the batch stays at one
    facts: {changes: [*image], failed: 4}
    expect: {batch: 1}

  - name: once one is ready, the idle ones roll in batches
    facts: {changes: [*image], ready: 1}
    expect: {responses: [replace], rollout: roll, batch: 10}

  - name: the eventual strategy drains first
    facts: {changes: [*image], updateStrategy: eventual}
    expect: {rollout: drain-first}

  - name: a batch of 0 pauses the rollout
    settings: {drift: {batch: 0}}
    facts: {changes: [*image]}
    expect: {responses: [replace], batch: 0}

  - name: replicas are no drift
    facts:
      changes: [{path: /replicas, old: "1", new: "5"}, *image]
    expect: {responses: [ignore, replace]}

  - name: values that the server defaults are no drift
    facts:
      changes:
        - {path: /spec/containers/0/ports/0/protocol, new: '"TCP"'}
        - {path: /spec/dnsPolicy, old: '"ClusterFirst"'}
        - {path: /spec/terminationGracePeriodSeconds, new: "30"}
    expect: {responses: [ignore, ignore, ignore]}

  - name: another value than the default is drift
    facts:
      changes: [{path: /spec/terminationGracePeriodSeconds, new: "60"}]
    expect: {responses: [replace]}

  - name: empty values are no drift
    facts:
      changes:
        - {path: /spec/containers/0/resources, new: "{}"}
        - {path: /spec/volumes, old: "[]"}
    expect: {responses: [ignore, ignore]}

  - name: a label with an empty value is drift
    facts:
      changes: [{path: /metadata/labels/gpu, new: '""'}]
    expect: {responses: [replace]}

  - name: paths can be ignored
    settings: {drift: {ignore: [/spec/containers/*/resources]}}
    facts:
      changes: [{path: /spec/containers/1/resources/limits/cpu, old: '"1"', new: '"2"'}, *image]
    expect: {responses: [ignore, replace]}
