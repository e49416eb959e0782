# shellcheck shell=bash
# What the scripts in contrib share. They run from the top of the tree.

build_dir=${STRETTO_BUILD_DIR:-build}
python_env=$(realpath -m "$build_dir/python-env")
# shellcheck disable=SC2034  # For the scripts that source this.
build_packages=(autoconf automake libtool make g++ pkg-config libfmt-dev libhwloc-dev libcli11-dev
  nlohmann-json3-dev libucx-dev libibverbs-dev)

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

# Makes $python_env, with torch and the tools that test and lint the Python package. conda-forge's
# torch for CPUs is a tenth of the download of PyPI's.
need_python() {
  local tools=(numpy pytest 'transformers==5.17.*' 'ruff==0.16.*' 'mypy==1.20.*' types-setuptools)
  [[ ! -e $python_env/complete ]] || return 0
  echo "Installing torch and the Python tools into $python_env"
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$python_env" --channel conda-forge \
      python=3.12 pytorch-cpu=2.13 matplotlib-base "${tools[@]}" >/dev/null
  else
    need_packages python3-venv python3-dev
    python3 -m venv "$python_env"
    "$python_env/bin/pip" install --quiet torch setuptools matplotlib "${tools[@]}"
  fi
  touch "$python_env/complete"
}

# Runs make in $build_dir, and numbers its steps. A dry run counts them.
make_with_progress() { # ARGUMENT...
  local make=(make -C "$build_dir" --no-print-directory) step='  (CC|CXX|NVCC|CCLD|CXXLD) ' done=0 steps line
  steps=$("${make[@]}" --dry-run "$@" | grep -cE "^echo \"$step") || true
  "${make[@]}" -j"$(nproc)" "$@" | while IFS= read -r line; do
    if [[ $line =~ ^$step ]]; then
      printf '[%3d/%d, %d:%02d]%s\n' $((++done)) "$steps" $((SECONDS / 60)) $((SECONDS % 60)) "$line"
    else
      printf '%s\n' "$line"
    fi
  done
}

# Configures $build_dir with the given arguments, and builds it.
build() {
  echo "Configuring $build_dir"
  [[ -x configure ]] || ./autogen.sh
  mkdir -p "$build_dir"
  local source=$PWD
  (cd "$build_dir" && "$source/configure" --quiet --prefix="$PWD/install" "$@")
  make_with_progress all
}
