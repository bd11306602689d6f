minRunners: 1
maxRunners: 3
template:
  spec:
    # The simulated GitHub listens on the node's loopback.
    hostNetwork: true
    containers:
      - name: runner
        image: localhost/testbed:test
        imagePullPolicy: Never
        args: ["--pod=ci/$(POD_NAME)", "--pod-uid=$(POD_UID)"]
        env:
          - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
