apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata:
  name: office-hours
  namespace: pacer-system
spec:
  module:
    bundled: office-hours
  settings:
    timeZone: Europe/Berlin
    windows:
      - {days: Mon-Fri, from: "08:00", to: "18:00", warm: 5}
    holidays: ["2026-12-25"]
    idleLifetime: 4h
