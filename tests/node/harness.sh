# shellcheck shell=bash
# Runs steps in order, and counts them. Each builds on those before, so the first failure ends the test.

PATIENCE=120
passed=0
current=

# step NAME: runs the function of that name. Any command that fails in it fails the step.
step() {
  current=$1
  local began=$SECONDS
  "$1" >step.log 2>&1
  echo "ok      ${1//_/ } ($((SECONDS - began)) s)"
  passed=$((passed + 1))
  current=
}

# eventually COMMAND...: tries until it succeeds.
eventually() {
  local deadline=$((SECONDS + PATIENCE))
  until "$@" >attempt.log 2>&1; do
    if ((SECONDS >= deadline)); then
      echo "waited $PATIENCE s in vain for: $*"
      cat attempt.log
      return 1
    fi
    sleep 0.5
  done
}

# holds FILTER COMMAND...: the command succeeds, and prints JSON of which the jq filter is true.
holds() {
  local json
  json=$("${@:2}") || return
  jq --exit-status "$1" <<<"$json" >/dev/null && return
  echo "not true of \`${*:2}\`: $1"
  jq --compact-output . <<<"$json" | cut -c -1500
  return 1
}

# prints TEXT COMMAND...: the command succeeds, and prints exactly that.
prints() {
  local output
  output=$("${@:2}") || return
  [[ $output == "$1" ]] && return
  echo "\`${*:2}\` printed \"$output\", not \"$1\""
  return 1
}

explain() {
  local log
  for log in testbed.log containerd.log kubelet.log /var/log/pods/*/*/*.log; do
    [[ -s $log ]] && echo "--- $log" && tail -n 12 "$log" | cut -c -300
  done
  [[ ${KUBECONFIG:-} ]] || return
  echo "--- the cluster"
  kubectl get nodes,pods,autoscalingrunnersets,ephemeralrunners,poddisruptionbudgets -A --request-timeout 10s
  kubectl get events -A --field-selector type=Warning --request-timeout 10s
}

# The exit trap. It writes to descriptor 3, since a failing step's output is still redirected.
conclude() {
  local status=$?
  set +e
  exec >&3 2>&3
  if ((status != 0)); then
    explain
    echo "--- the step"
    tail -n 40 step.log
    current=${current:-setting up}
    echo "FAILED  ${current//_/ }"
  fi
  echo "$passed passed, $((status != 0)) failed"
  exit $status
}
