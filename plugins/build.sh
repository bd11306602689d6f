#!/usr/bin/env bash
# Builds the components in plugins/dist, which are committed so that installing Pacer needs no Wasm target.
# With --check it changes nothing, and fails if a committed file differs from its source.
set -euo pipefail
cd "$(dirname "$0")"

case "${1:-}" in
  "" | --check) ;;
  *) echo "usage: plugins/build.sh [--check]" >&2 && exit 2 ;;
esac

# Another compiler gives other bytes.
rust=1.96.0
if [[ "$(rustc --version)" != "rustc $rust "* ]]; then
  echo "plugins/build.sh needs Rust $rust, not $(rustc --version); \`make build\` leaves one in bin/" >&2
  exit 1
fi

# A folder of its own, so that this build and the host's do not wait for each other.
target="${CARGO_TARGET_DIR:-$PWD/target}"
export CARGO_TARGET_DIR="${target%/plugins}/plugins"
cargo fetch --quiet --locked

# A small stack keeps a module's whole memory within the part that the engine wipes in place between calls.
flags=(-Clink-arg=-zstack-size=65536 "--remap-path-prefix=$PWD=plugins")
# Panic messages hold source paths, which must not depend on the machine.
commit=$(rustc -vV | sed -n 's/^commit-hash: //p')
flags+=("--remap-path-prefix=$(rustc --print sysroot)/lib/rustlib/src/rust=/rustc/$commit")
for sources in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
  flags+=("--remap-path-prefix=$sources=crates")
done

cargo build --quiet --locked --package pack
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
  cargo build --quiet --locked --release --target wasm32-unknown-unknown --workspace --exclude pack

built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
for manifest in ./*/Cargo.toml; do
  grep -q cdylib "$manifest" || continue
  name=$(basename "$(dirname "$manifest")")
  "$CARGO_TARGET_DIR/debug/pack" "$CARGO_TARGET_DIR/wasm32-unknown-unknown/release/${name//-/_}.wasm" "$built/$name.wasm"
done

if [[ "${1:-}" == --check ]]; then
  diff --brief "$built" dist >&2 || {
    echo "plugins/dist differs from its source; run plugins/build.sh and commit the result" >&2
    exit 1
  }
else
  mkdir -p dist
  # An unchanged file keeps its time, or the host would be built again.
  for file in "$built"/*; do
    cmp -s "$file" "dist/${file##*/}" || cp "$file" dist/
  done
fi
