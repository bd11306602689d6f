# yaml-language-server: $schema=vendor/cases.schema.json
# A case states only the facts that matter, and the parts of the verdict that it expects.
defaults:
  decision: scale
  set: {maximum: 10}

cases:
  - name: a busy set gets spare runners
    facts:
      runners: {busy: 3}
    expect: {wanted: 5}

  - name: a set with no work gets none
    expect: {wanted: 0}

  - name: spare runners stay within the maximum
    facts:
      runners: {busy: 9}
    expect: {wanted: 10}
    clamps: []

  - name: the settings say how many
    settings: {runners: 4}
    facts:
      runners: {busy: 1}
    expect: {wanted: 5, reason: 4 spare runners}
