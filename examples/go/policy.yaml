apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata: {name: jitter}
spec:
  module: {file: policy.wasm}
