# shellcheck shell=bash
# Builds a one-node cluster inside the namespaces that run.sh made. The working folder is the test's own.

NODE_ADDRESS=192.0.2.1

# fence_cgroups MOUNT CGROUP...: leaves only the test's own cgroups in sight, each in the place of its hierarchy.
fence_cgroups() {
  local view=$PWD/cgroups
  mkdir "$view"
  if [[ $1 == /sys/fs/cgroup ]]; then
    mount --bind "$2" "$view"
    mkdir "$view/node"
    echo $$ >"$view/node/cgroup.procs"
    sed -E 's/(^| )/&+/g' "$view/cgroup.controllers" >"$view/cgroup.subtree_control"
  else
    mount -t tmpfs tmpfs "$view"
    find /sys/fs/cgroup -maxdepth 1 -type l -exec cp --no-dereference --target-directory "$view" {} +
    while (($#)); do
      mkdir "$view/${1##*/}"
      mount --bind "$2" "$view/${1##*/}"
      shift 2
    done
  fi
  umount --lazy /sys/fs/cgroup
  mount --move "$view" /sys/fs/cgroup
}

# The kubelet insists on these values. Files stand in for them, so the machine's own stay as they are.
fence_sysctls() {
  local setting
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"sysctl-${setting//\//-}"
    mount --bind "sysctl-${setting//\//-}" "/proc/sys/${setting%=*}"
  done
}

# fence WORK MOUNT CGROUP...
fence() {
  local folder
  mount -t tmpfs -o mode=755 tmpfs "$1"
  cd "$1" || return
  for folder in /run /var/lib /var/log /dev/shm; do mount -t tmpfs tmpfs $folder; done
  fence_cgroups "${@:2}"
  fence_sysctls
  mount --make-rshared /
  echo node >/proc/sys/kernel/hostname
  # The kubelet refuses a loopback address. This link has both ends here, and there is no route out.
  ip link set lo up
  ip link add node type veth peer name node-peer
  ip address add $NODE_ADDRESS/32 dev node
  ip link set node up
  ip link set node-peer up
}

start_containerd() {
  mkdir cni
  echo '{"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}' >cni/none.conflist
  cat >containerd.toml <<EOF
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/sleep:test"
  restrict_oom_score_adj = true
  # It would load a profile into the machine's kernel.
  disable_apparmor = true
  containerd.snapshotter = "native"
  cni.bin_dir = "$CNI_DIR"
  cni.conf_dir = "$PWD/cni"
EOF
  containerd --config containerd.toml &>containerd.log &
  eventually ctr version
}

# load_program FILE NAME ARGUMENTS: makes the image localhost/NAME:test, which runs one program.
load_program() {
  add_program "$1" "$2/root" "$2"
  pack "$2/root" "$2/layout" "localhost/$2:test" "{\"User\": \"1001\", \"Entrypoint\": [\"/$2\", \"$3\"]}" >"$2/image.tar"
  load_image "$2/image.tar"
  rm -r "$2"
}

load_image() {
  ctr --namespace k8s.io images import --snapshotter native "$1"
}

start_kubelet() {
  cat >kubelet.yaml <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: $PWD/volume-plugins
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
protectKernelDefaults: true
oomScoreAdj: 0
resolvConf: ""
evictionHard: {memory.available: 1Mi}
# How soon a mounted ConfigMap is refreshed.
syncFrequency: 3s
EOF
  kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip $NODE_ADDRESS &>kubelet.log &
  eventually kubectl wait --for condition=Ready node/node --timeout 1s
}
