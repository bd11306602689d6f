# yaml-language-server: $schema=../../schemas/cases.schema.json
policy: stock
defaults:
  decision: busy
  clamps: []

cases:
  - name: an idle pod has no label
    expect: {labels: {}, annotations: {}, askAgain: 1h}

  - name: a busy pod has the label that a disruption budget selects
    facts: {busy: true, job: {repository: acme/web}}
    expect: {labels: {actions.github.com/runner-busy: "true"}, annotations: {}}

  - name: a busy pod whose job is unknown has it too
    facts: {busy: true}
    expect: {labels: {actions.github.com/runner-busy: "true"}}

  - name: the label stays after the job's end is reported, until the runner is no longer busy
    facts: {busy: true, job: {outcome: succeeded}}
    expect: {labels: {actions.github.com/runner-busy: "true"}}
