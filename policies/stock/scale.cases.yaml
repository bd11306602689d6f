# yaml-language-server: $schema=../../schemas/cases.schema.json
policy: stock
defaults:
  decision: scale
  set: {minimum: 2, maximum: 10}
  clamps: []

cases:
  - name: with no jobs a set has its minimum, and advertises its maximum
    facts:
      demand: {scale-set: {statistics: {assigned: 0}}}
      runners: {idle: 5}
    expect: {wanted: 2, capacity: 10, askAgain: 1m}

  - name: the minimum comes on top of the jobs
    facts:
      demand: {scale-set: {statistics: {assigned: 3}}}
    expect: {wanted: 5}

  - name: the maximum holds without a guardrail
    facts:
      demand: {scale-set: {statistics: {assigned: 4294967295}}}
    expect: {wanted: 10}

  - name: a maximum of 0 drains the set
    set: {minimum: 0, maximum: 0}
    facts:
      demand: {scale-set: {statistics: {assigned: 3}}}
    expect: {wanted: 0, capacity: 0}

  - name: a job whose runner has ended gets no second runner
    facts:
      demand: {scale-set: {statistics: {assigned: 3}, ended: 2}}
    expect: {wanted: 3}

  - name: jobs known from messages count when the statistics lag
    facts:
      demand: {scale-set: {statistics: {assigned: 1}, waiting: [{count: 3, age: 4m50s}]}}
      runners: {busy: 1}
    expect: {wanted: 6, askAgain: 10s}

  - name: a job known from a message expires
    facts:
      demand: {scale-set: {statistics: {assigned: 0}, waiting: [{count: 3, age: 5m}]}}
    expect: {wanted: 2}

  - name: before the first statistics no runner is removed
    facts:
      runners: {idle: 7}
    expect: {wanted: 7, memo: keep 7}

  - name: before the first statistics the runners that a roll adds do not raise the target
    facts:
      runners: {idle: 7, starting: 1}
      memo: keep 7
    expect: {wanted: 7, memo: keep 7}

  - name: by default GitHub's count is believed, even beside idle runners
    facts:
      demand: {scale-set: {statistics: {assigned: 3}}}
      runners: {idle: 5}
    expect: {wanted: 5, memo: ""}

  - name: with discountAfter, doubt begins when runners idle beside assigned jobs
    settings: {scale: {discountAfter: 10m}}
    facts:
      demand: {scale-set: {statistics: {assigned: 3}}}
      runners: {idle: 5}
    expect: {wanted: 5, memo: 1767614400000 3}

  - name: ten minutes later those jobs are left out
    now: in 10m
    settings: {scale: {discountAfter: 10m}}
    facts:
      demand: {scale-set: {statistics: {assigned: 3}}}
      runners: {idle: 5}
      memo: 1767614400000 3
    expect: {wanted: 2}

  - name: a deployment has its replicas
    set: {minimum: 0}
    facts:
      demand: {deployment: {replicas: 4}}
    expect: {wanted: 4}
