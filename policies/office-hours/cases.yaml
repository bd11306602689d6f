# yaml-language-server: $schema=../../schemas/cases.schema.json
defaults:
  decision: scale
  now: 2026-01-05 12:00+01:00 # a Monday
  facts:
    demand: {scale-set: {statistics: {assigned: 0}}}
  clamps: []

cases:
  - {name: by day five runners are warm, expect: {wanted: 5, reason: office hours}}
  - {name: the window's end is exclusive, now: 2026-01-05 18:00+01:00, expect: {wanted: 0}}
  - {name: on Saturday none is, now: 2026-01-10 12:00+01:00, expect: {wanted: 0}}
  - {name: on a holiday none is, now: 2026-12-25 12:00+01:00, expect: {wanted: 0}}
  - {name: it asks again when the window opens, now: 2026-01-05 07:59:40+01:00, expect: {wanted: 0, askAgain: 20s}}

  # Berlin's clocks go forward on 29 March 2026, and back on 25 October.
  - {name: before summer time 06:00 UTC is too early, now: 2026-03-27T06:00:00Z, expect: {wanted: 0}}
  - {name: in summer time 06:00 UTC is open, now: 2026-03-30T06:00:00Z, expect: {wanted: 5}}
  - {name: in summer time 16:30 UTC is closed, now: 2026-10-23T16:30:00Z, expect: {wanted: 0}}
  - {name: after summer time 16:30 UTC is open, now: 2026-10-26T16:30:00Z, expect: {wanted: 5}}

  - name: the pool comes on top of the jobs, and takes the place of the minimum
    set: {minimum: 2}
    facts:
      demand: {scale-set: {statistics: {assigned: 3}}}
    expect: {wanted: 8}

  - name: a higher minimum stands
    set: {minimum: 7}
    expect: {wanted: 7}

  - name: the maximum holds
    set: {maximum: 3}
    expect: {wanted: 3}

  - name: for a deployment it is the least number of runners
    facts:
      demand: {deployment: {replicas: 2}}
    expect: {wanted: 5}

  - name: a window may run past midnight
    now: 2026-01-10 01:00+01:00
    settings:
      windows: [{days: Fri, from: "22:00", to: "02:00", warm: 2}]
    expect: {wanted: 2}

  - name: an unknown time zone is refused
    settings: {timeZone: Europe/Atlantis}
    failure: Europe/Atlantis
---
defaults:
  decision: health
  clamps: []

cases:
  - name: an idle runner is looked at again when its lifetime ends
    facts: {state: idle, inState: 3h58m}
    expect: {action: keep, askAgain: 2m}

  - name: it is then replaced, which is no failure
    facts: {state: idle, inState: 4h}
    expect: {action: replace, failure: false}

  - name: a busy runner has no lifetime
    facts: {state: busy, inState: 5h}
    expect: {action: keep}
