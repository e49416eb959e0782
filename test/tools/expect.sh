# shellcheck shell=bash
# What the shell tests share: a scratch folder, and checks of a command's status and output.
set -euo pipefail
# An empty name keeps the ucc.conf of whoever runs the tests out of them.
export LC_ALL=C UCC_CONFIG_FILE=

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
output=$scratch/output

skip() {
  echo "$*"
  exit 77
}

fail() {
  if [[ -f $output ]]; then tail -n 40 "$output"; fi
  echo "FAILED: $*"
  exit 1
}

# Runs a program, and keeps all that it prints in $output.
exits() { # STATUS PROGRAM...
  local expected=$1 status=0
  shift
  last_command=$*
  timeout "${STRETTO_TEST_TIMEOUT:-600}" "$@" >"$output" 2>&1 </dev/null || status=$?
  ((status == expected)) || fail "status $status instead of $expected from: $last_command"
}

succeeds() { exits 0 "$@"; }

# These take extended regular expressions.
prints() { # PATTERN...
  local pattern
  for pattern; do
    grep -aEq -- "$pattern" "$output" || fail "no '$pattern' from: $last_command"
  done
}

prints_times() { # COUNT PATTERN
  local count
  count=$(grep -aEc -- "$2" "$output") || true
  ((count == $1)) || fail "'$2' $count times instead of $1 from: $last_command"
}

is_sanitized() { nm -D "$STRETTO_PREFIX/lib/libucc.so.1" | grep -E '__[at]san_' >/dev/null; }

has_transport() { [[ -f $STRETTO_PREFIX/lib/ucc/libucc_tl_$1.so ]]; }

# Debian's matplotlib is for Debian's Python, which another on PATH may hide.
find_matplotlib() {
  python3 -c 'import matplotlib' 2>/dev/null || PATH=/usr/bin:$PATH
  python3 -c 'import matplotlib' 2>/dev/null
}

# Builds test/tools/NAME.c, and sets `preload` to the start of a command that runs under it.
make_preload() { # NAME
  succeeds cc -shared -fPIC -I"$STRETTO_PREFIX/include" -o "$scratch/$1.so" "$STRETTO_SOURCE/test/tools/$1.c"
  # shellcheck disable=SC2034  # For the tests.
  preload=(env LD_PRELOAD="$scratch/$1.so" ASAN_OPTIONS="${ASAN_OPTIONS:-}:verify_asan_link_order=0")
}
