apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata:
  name: "{{name}}"
spec:
  module:
    # In a cluster, name a ConfigMap or a registry instead.
    file: policy.wasm
  settings:
    runners: 2
