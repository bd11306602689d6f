apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata:
  name: hold-failed
  namespace: pacer-system
spec:
  module:
    bundled: hold-failed
  settings:
    pods: 3
    holdFor: 1h
