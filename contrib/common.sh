# shellcheck shell=bash
# What contrib/demo and contrib/test share. They run from the top of the tree.

build_dir=${STRETTO_BUILD_DIR:-build}
# shellcheck disable=SC2034  # For the scripts that source this.
build_packages=(autoconf automake libtool make g++ pkg-config libfmt-dev libhwloc-dev libcli11-dev
  libucx-dev libibverbs-dev)

# Installs those of the Debian packages that are missing.
need_packages() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so install the equivalents of these yourself: $*" >&2
    return
  fi
  for package; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  if ((${#missing[@]} > 0)); then
    echo "Installing ${missing[*]}"
    if ((EUID != 0)); then sudo=(sudo); fi
    "${sudo[@]}" apt-get -qq update
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install \
      "${missing[@]}" >/dev/null
  fi
}

# Configures $build_dir with the given arguments, and builds it.
build() {
  [[ -x configure ]] || ./autogen.sh
  mkdir -p "$build_dir"
  local source=$PWD
  (cd "$build_dir" && "$source/configure" --quiet --prefix="$PWD/install" "$@")
  make -C "$build_dir" --no-print-directory -j"$(nproc)"
}
