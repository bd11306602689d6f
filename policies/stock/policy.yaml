apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata:
  name: slow-nodes
  namespace: pacer-system
spec:
  settings:
    health: {unschedulableTimeout: 1h}
    drift: {batch: 50}
