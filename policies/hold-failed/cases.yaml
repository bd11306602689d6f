# yaml-language-server: $schema=../../schemas/cases.schema.json
defaults:
  decision: exit
  clamps: []

cases:
  - name: a crashed pod is held, and still deregistered and counted
    facts: {exitCode: 1}
    expect: {action: {hold: 1h}, deregister: true, failure: true}

  - name: a pod that ran out of memory during a job is held
    facts: {exitCode: 137, reason: OOMKilled, job: started}
    expect: {action: hold, deregister: true, failure: false, reason: OOMKilled}

  - name: a pod whose init container failed is held
    facts: {failedInitContainer: init-dind, held: 2}
    expect: {action: hold}

  - name: a fourth pod is not
    facts: {exitCode: 1, held: 3}
    expect: {action: retry}

  - name: a pod that ended too long ago is not
    facts: {exitCode: 1, sinceExit: 1h}
    expect: {action: retry}

  - name: a disrupted pod is not
    facts: {exitCode: 143, disruption: EvictionByEvictionAPI}
    expect: {action: retry}

  - name: an outdated runner stays outdated
    facts: {exitCode: 7}
    expect: {action: outdated}

  - name: a failed job's pod goes
    facts: {exitCode: 0, job: {completed: failed}}
    expect: {action: retire}

  - name: unless the settings ask for it
    settings: {failedJobs: true}
    facts: {exitCode: 0, job: {completed: failed}}
    expect: {action: hold, deregister: false}

  - name: the administrator's longest hold wins
    settings: {holdFor: 1 week}
    facts: {exitCode: 1}
    expect: {action: {hold: 24h}}
    clamps: [held-pods]

  - name: so does the administrator's count
    limits: {maxHeld: 1}
    facts: {exitCode: 1, held: 1}
    expect: {action: retire}
    clamps: [held-pods]
