apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata: {name: team}
spec:
  module: {file: module.wasm}
