# yaml-language-server: $schema=../../schemas/cases.schema.json
cases:
  - name: a pod may wait an hour for a node
    decision: health
    facts: {state: starting, waitingReason: Unschedulable, inState: 59m}
    expect: {action: keep, askAgain: 1m}

  - name: a rollout replaces fifty runners at a time
    decision: drift
    facts:
      changes: [{path: /spec/containers/0/image, old: '"runner:1"', new: '"runner:2"'}]
      ready: 1
    expect: {batch: 50}

  - name: a misspelt setting is refused
    decision: drift
    settings: {drift: {bach: 5}}
    failure: bach
