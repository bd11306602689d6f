apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata: {name: more-memory}
spec:
  module: {file: policy.wasm}
  settings: {memory: 16Gi}
