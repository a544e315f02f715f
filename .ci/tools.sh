# shellcheck shell=bash
# Sourced by the scripts that need more than Rust. Everything goes into one folder outside the
# checkout, which the unprivileged user of the real-agent tests must be able to read.

tools=${AGENTPRISM_TOOLS:-/var/tmp/agentprism}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$tools/target}
mkdir -p "$tools"

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need COMMAND DEBIAN_PACKAGE
need() {
  if ! command -v "$1" >/dev/null; then
    as_root apt-get update -qq
    as_root apt-get install -qq -y --no-install-recommends "$2"
  fi
}

# need_conda NAME PACKAGE... installs them from conda-forge into "$tools/NAME".
need_conda() {
  if [[ $(cat "$tools/$1/.installed" 2>/dev/null) != "${*:2}" ]]; then
    rm -rf "${tools:?}/$1"
    micromamba create -q -y -p "$tools/$1" -c conda-forge "${@:2}"
    echo "${*:2}" >"$tools/$1/.installed"
  fi
}

# The tests of unusual repositories need a newer Git than Debian 12 has.
need_git() {
  need git git
  need git-lfs git-lfs
  need git-crypt git-crypt
  if ! printf 'git version 2.46\n%s\n' "$(git --version)" | sort --version-sort --check=quiet; then
    need_conda git 'git>=2.46'
    export PATH=$tools/git/bin:$PATH
  fi
}

need_wasm_rust() {
  need_conda wasm-rust rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
  export AGENTPRISM_WASM_RUSTC=$tools/wasm-rust/bin/rustc
}

# A standard library works only with the compiler that built it, so the versions must match.
need_darwin_std() {
  need_wasm_rust
  need_conda darwin-std rust-std-aarch64-apple-darwin=1.96.0
}

need_temporal() {
  need_conda temporal temporalio-cli=1.7.0
  export PATH=$tools/temporal/bin:$PATH
}

need_node() {
  need_conda node nodejs=22
  export PATH=$tools/node/bin:$PATH
}

# need_npm FOLDER NAME installs what FOLDER/package-lock.json pins into "$tools/NAME".
need_npm() {
  need_node
  if ! cmp -s "$1/package-lock.json" "$tools/$2/.installed"; then
    mkdir -p "$tools/$2"
    cp "$1/package.json" "$1/package-lock.json" "$tools/$2"
    npm ci --prefix "$tools/$2" --ignore-scripts --no-audit --no-fund
    cp "$1/package-lock.json" "$tools/$2/.installed"
  fi
}
