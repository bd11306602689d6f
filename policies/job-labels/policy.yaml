apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata:
  name: job-labels
  namespace: pacer-system
spec:
  module:
    bundled: job-labels
  settings:
    prefix: ci/
    doNotDisrupt: true
