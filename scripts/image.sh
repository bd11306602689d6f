#!/usr/bin/env bash
# Makes Pacer's image from a built binary, with no container engine. The libraries and CA certificates are this
# machine's. The archive is both an OCI layout and what `docker load` reads, and equal inputs give equal bytes.
#
#   scripts/image.sh BINARY OUT.tar [TAG]    TAG is NAME:VERSION; pacer and the binary's version by default
#   scripts/image.sh --rootfs BINARY DIR     only the root file system, as the Dockerfile uses it
set -euo pipefail

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# add_program FILE ROOT NAME: copies a program to ROOT/NAME, and its shared libraries to where it looks for them.
add_program() {
  local libraries library
  [[ -f $1 ]] || die "$1 is not a file; build it first"
  [[ $(od -An -tx1 -N4 "$1") == " 7f 45 4c 46" ]] || die "$1 is not a Linux program"
  install -D -m 755 "$1" "$2/$3"
  if ! libraries=$(env -u LD_LIBRARY_PATH -u LD_PRELOAD LC_ALL=C ldd "$2/$3" 2>&1); then
    [[ $libraries == *"not a dynamic executable"* ]] || die "cannot list the libraries of $1: $libraries"
    return
  fi
  [[ $libraries != *"not found"* ]] || die "$1 needs libraries that this machine lacks:"$'\n'"$libraries"
  while IFS= read -r library; do
    install -D -m 755 "$library" "$2$library"
  done < <(sed -nE 's|^\s*(\S+ => )?(/.*) \(0x[0-9a-f]+\)$|\2|p' <<<"$libraries")
}

# assemble BINARY ROOT
assemble() {
  local bundle
  add_program "$1" "$2" pacer
  # ARC's command, which a Deployment that was ARC's may still name.
  ln -sfn pacer "$2/manager"
  install -d -m 1777 "$2/tmp"
  for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
    if [[ -s $bundle ]]; then
      install -D -m 644 "$bundle" "$2/etc/ssl/certs/ca-certificates.crt"
      return
    fi
  done
  die "this machine has no CA certificates; install the package ca-certificates"
}

# archive DIR: writes the folder's content to standard output, with nothing of this machine's users or clock.
archive() {
  find "$1" -mindepth 1 -printf '%P\0' | LC_ALL=C sort -z |
    tar --create --format=gnu --directory "$1" --null --no-recursion --files-from - \
      --owner=0 --group=0 --numeric-owner --mtime="@${SOURCE_DATE_EPOCH:-0}"
}

# store LAYOUT: keeps standard input as a blob, and prints its digest and size.
store() {
  local digest
  cat >"$1/blob"
  digest=$(sha256sum <"$1/blob")
  echo "${digest%% *} $(stat --format %s "$1/blob")"
  mv "$1/blob" "$1/blobs/sha256/${digest%% *}"
}

# descriptor TYPE DIGEST SIZE: the fields by which one blob names another.
descriptor() {
  printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' "$@"
}

# qualify TAG: adds the default registry, as Docker and the kubelet do and containerd does not.
qualify() {
  local first=${1%%/*}
  if [[ $1 != */* ]]; then
    echo "docker.io/library/$1"
  elif [[ $first == *[.:]* || $first == localhost ]]; then
    echo "$1"
  else
    echo "docker.io/$1"
  fi
}

# pack ROOT LAYOUT TAG CONFIG: writes an image's archive to standard output. LAYOUT is a folder to work in, and CONFIG
# the JSON object that says how to run the image.
pack() {
  local root=$1 layout=$2 tag=$3 architecture layer layer_size config config_size manifest manifest_size stored
  local name='([A-Za-z0-9.-]+(:[0-9]+)?/)?[a-z0-9]+([._/-]+[a-z0-9]+)*' version='[A-Za-z0-9_][A-Za-z0-9._-]{0,127}'
  [[ $tag =~ ^$name:$version$ ]] || die "$tag is not NAME:VERSION with a lower-case name, such as ci/pacer:0.1.0"
  case $(uname -m) in
    x86_64) architecture=amd64 ;;
    aarch64) architecture=arm64 ;;
    *) architecture=$(uname -m) ;;
  esac
  mkdir -p "$layout/blobs/sha256"
  stored=$(archive "$root" | store "$layout")
  read -r layer layer_size <<<"$stored"
  stored=$(printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$architecture" "$4" "$layer" | store "$layout")
  read -r config config_size <<<"$stored"
  stored=$(printf '{"schemaVersion":2,"mediaType":"%s","config":{%s},"layers":[{%s}]}' \
    application/vnd.oci.image.manifest.v1+json "$(descriptor config.v1+json "$config" "$config_size")" \
    "$(descriptor layer.v1.tar "$layer" "$layer_size")" | store "$layout")
  read -r manifest manifest_size <<<"$stored"
  printf '{"schemaVersion":2,"manifests":[{%s,"annotations":{"%s":"%s","%s":"%s"}}]}' \
    "$(descriptor manifest.v1+json "$manifest" "$manifest_size")" \
    io.containerd.image.name "$(qualify "$tag")" org.opencontainers.image.ref.name "${tag##*:}" >"$layout/index.json"
  printf '[{"Config":"blobs/sha256/%s","RepoTags":["%s"],"Layers":["blobs/sha256/%s"]}]' \
    "$config" "$tag" "$layer" >"$layout/manifest.json"
  echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
  archive "$layout"
}

main() {
  local version tag
  umask 022
  shopt -s inherit_errexit
  if [[ ${1:-} == --rootfs && $# == 3 ]]; then
    assemble "$2" "$3"
    return
  fi
  [[ ($# == 2 || $# == 3) && $1 != -* ]] || die "usage: $0 BINARY OUT.tar [TAG], or $0 --rootfs BINARY DIR"
  [[ ! $1 -ef $2 ]] || die "$2 is the binary itself; name another file for the archive"
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  assemble "$1" "$work/root"
  version=$("$work/root/pacer" --version) || die "$1 does not run on this machine; build it here, or use the Dockerfile"
  [[ $version == "pacer "* ]] || die "$1 is not Pacer: its version is \"${version%%$'\n'*}\""
  tag=${3:-pacer:${version#pacer }}
  pack "$work/root" "$work/layout" "$tag" '{
    "User": "65532:65532", "Entrypoint": ["/pacer"], "Cmd": ["run"],
    "Labels": {
      "org.opencontainers.image.title": "Pacer",
      "org.opencontainers.image.description": "A Kubernetes operator for GitHub Actions runners",
      "org.opencontainers.image.licenses": "Apache-2.0"
    }
  }' >"$work/image.tar"
  mkdir -p "$(dirname "$2")"
  mv --no-target-directory "$work/image.tar" "$2"
  echo "$2 holds the image $tag"
}

# The test on a real node sources this file, to make its other images.
if [[ ${BASH_SOURCE[0]} == "$0" ]]; then
  main "$@"
fi
