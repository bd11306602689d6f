# yaml-language-server: $schema=../../schemas/cases.schema.json
policy: stock
defaults:
  decision: exit
  facts: {runTime: 10m}
  clamps: []

cases:
  - name: exit 0 after a completed job asks GitHub nothing
    facts: {exitCode: 0, job: {completed: succeeded}}
    expect: {action: retire, deregister: false, failure: false}

  - name: exit 0 before the job's end is reported asks GitHub nothing
    facts: {exitCode: 0, job: started}
    expect: {action: retire, deregister: false, failure: false}

  - name: a failed job is no failure of the runner
    facts: {exitCode: 0, job: {completed: failed}}
    expect: {action: retire, deregister: false, failure: false}

  - name: exit 0 with no job waits for a late report
    facts: {exitCode: 0, sinceExit: 2s}
    expect: {action: {wait: 3s}, failure: false}

  - name: exit 0 with no late report is a failure of the set
    facts: {exitCode: 0, sinceExit: 5s}
    expect: {action: retire, deregister: true, failure: true}

  - name: the wait for a late report is a setting
    settings: {exit: {lateReportWait: 1m}}
    facts: {exitCode: 0, sinceExit: 5s}
    expect: {action: {wait: 55s}}

  - name: a crash during a job deregisters at once
    facts: {exitCode: 137, reason: OOMKilled, job: started}
    expect: {action: retire, deregister: true, failure: false, reason: OOMKilled}

  - name: a crash before any job is retried
    facts: {exitCode: 1}
    expect: {action: retry, deregister: true, failure: true}

  - name: a failed init container is retried and named
    facts: {failedInitContainer: init-dind, runTime: 0s}
    expect: {action: retry, failure: true, reason: init-dind}

  - name: a failed init container is not retried once a job was reported
    facts: {failedInitContainer: init-dind, job: started}
    expect: {action: retire, deregister: true}

  - name: a pod that its node refuses is retried
    facts: {podReason: OutOfpods, runTime: 0s}
    expect: {action: retry, failure: true, reason: OutOfpods}

  - name: disruption of an idle runner is no failure
    facts: {exitCode: 143, disruption: EvictionByEvictionAPI}
    expect: {action: retry, deregister: true, failure: false}

  - name: eviction by the kubelet is no failure
    facts: {exitCode: 137, podReason: Evicted}
    expect: {action: retry, failure: false}

  - name: disruption during a job deregisters, even after exit 0
    facts: {exitCode: 0, disruption: TerminationByKubelet, job: started}
    expect: {action: retire, deregister: true, failure: false}

  - name: a pod that vanishes during a job deregisters
    facts: {disruption: Deleted, job: started}
    expect: {action: retire, deregister: true, failure: false}

  - name: exit 7 means that the runner is outdated
    facts: {exitCode: 7}
    expect: {action: outdated, deregister: true, failure: true}

  - name: where jobs can go unseen, exit 0 is no failure
    facts: {exitCode: 0, jobsReported: false, runTime: 1s}
    expect: {action: retire, deregister: true, failure: false}

  - name: where jobs can go unseen, an instant exit 0 is a failure
    facts: {exitCode: 0, jobsReported: false, runTime: 0s}
    expect: {action: retire, deregister: true, failure: true}

  - name: a persistent runner is always deregistered
    facts: {exitCode: 0, persistent: true, job: {completed: succeeded}}
    expect: {action: retire, deregister: true, failure: false}

  - name: a persistent runner that ends early is a failure
    facts: {exitCode: 0, persistent: true, runTime: 29s}
    expect: {action: retire, failure: true}
