apiVersion: policy.pacer.dev/v1alpha1
kind: RunnerPolicy
metadata:
  name: spot
  namespace: pacer-system
spec:
  module:
    bundled: spot
  settings:
    spot:
      nodeSelector: {karpenter.sh/capacity-type: spot}
      tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]
    onDemand:
      nodeSelector: {karpenter.sh/capacity-type: on-demand}
    incidents: 3
    within: 15m
    returnAfter: 30m
