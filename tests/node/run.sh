#!/usr/bin/env bash
# Tests the image and both charts on a real kubelet and containerd. It needs root, $PACER_BIN and $TESTBED_BIN.
#
# This file is the fence. Everything else runs in namespaces and cgroups of its own, which go when it ends.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

refuse() {
  echo "the node test cannot run: $*" >&2
  echo "0 passed, 1 failed"
  exit 1
}

[[ $(uname -s) == Linux ]] || refuse "it needs Linux"
((EUID == 0)) || refuse "it starts a kubelet and containerd, so it needs root; use sudo, keeping PATH"
for variable in PACER_BIN TESTBED_BIN; do
  [[ -f ${!variable:-} && -x ${!variable} ]] || refuse "set $variable to the built program"
  export "$variable=$(realpath "${!variable}")"
done
PATH=$PATH:/usr/sbin:/sbin
for tool in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl helm; do
  command -v $tool >/dev/null || refuse "$tool is not on PATH; \`make test-node\` provides it"
done
packages="on Debian, install containerd runc containernetworking-plugins iproute2 jq"
for tool in containerd containerd-shim-runc-v2 ctr runc ip jq unshare setpriv findmnt; do
  command -v $tool >/dev/null || refuse "$tool is not on PATH; $packages"
done
loopback=$(PATH=$PATH:/usr/lib/cni:/usr/libexec/cni:/opt/cni/bin command -v loopback) ||
  refuse "the CNI plugin loopback is missing; $packages"
namespaces=(unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc)
"${namespaces[@]}" true || refuse "root may not make namespaces here; a container must be privileged"

work=$(mktemp -d /tmp/pacer-node.XXXXXX)
cgroups=()

clean_up() {
  local cgroup process
  trap '' INT TERM HUP
  for process in $(jobs -pr); do { kill -KILL "$process" && wait "$process"; } 2>/dev/null || true; done
  for cgroup in "${cgroups[@]}"; do
    # A cgroup is busy until the kernel has reaped its last process.
    for _ in {1..300}; do
      find "$cgroup" -depth -type d -exec rmdir {} + 2>/dev/null && break
      sleep 0.1
    done
    [[ ! -e $cgroup ]] || echo "cannot remove the cgroup $cgroup" >&2
  done
  rmdir "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# One cgroup in each hierarchy. In version 1 it lies below our own, whose limits go on holding. In version 2 a cgroup
# with processes passes no controllers down, so there it lies below the root.
mounts=()
while read -r type mount options; do
  parent=$mount
  if [[ $type == cgroup ]]; then
    while IFS=: read -r _ controllers path; do
      if [[ $controllers && ,$options, == *,$controllers,* && -d $mount$path ]]; then parent=$mount${path%/}; fi
    done </proc/self/cgroup
  fi
  cgroup=$parent/${work##*/}
  mkdir "$cgroup" || refuse "cannot make a cgroup in $parent"
  cgroups+=("$cgroup")
  mounts+=("$mount" "$cgroup")
  for file in cpuset.cpus cpuset.mems; do
    if [[ $type == cgroup && -e $parent/$file ]]; then cat "$parent/$file" >"$cgroup/$file"; fi
  done
done < <(findmnt --raw --noheadings --types cgroup,cgroup2 --output FSTYPE,TARGET,OPTIONS | grep ' /sys/fs/cgroup')

(
  for cgroup in "${cgroups[@]}"; do echo $BASHPID >"$cgroup/cgroup.procs"; done
  # No proxy, kubeconfig or token of the caller's gets in.
  exec env --ignore-environment PATH="$PATH" HOME="$work" TMPDIR="$work" PACER_BIN="$PACER_BIN" \
    TESTBED_BIN="$TESTBED_BIN" CNI_DIR="${loopback%/*}" \
    setpriv --pdeathsig KILL "${namespaces[@]}" bash "$here/scenario.sh" "$work" "${mounts[@]}"
) &
wait $!
