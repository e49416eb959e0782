# shellcheck shell=bash
# Takes the examples out of the README and the pages under docs/.
source "$(dirname "${BASH_SOURCE[0]}")/../tools/expect.sh"

shopt -s globstar
# shellcheck disable=SC2034  # For the tests.
pages=("$STRETTO_SOURCE"/README.md "$STRETTO_SOURCE"/docs/**/*.md)

# Enters a new folder that has a file for each block of the page, such as 1.c for its first in C.
# Sets `name` to the page's path without docs/ and .md, such as guides/mpi.
open_page() { # PAGE
  name=${1#"$STRETTO_SOURCE"/}
  name=${name#docs/}
  name=${name%.md}
  mkdir -p "$scratch/pages/$name"
  cd "$scratch/pages/$name" || exit
  awk '/^```/ { language = substr($0, 4); file = language == "" ? "" : ++count[language] "." language; next }
    file != "" { print >file }' "$1"
}

# The page's blocks in that language, one after another.
blocks() { # LANGUAGE
  find . -maxdepth 1 -name "[0-9]*.$1" | sort -V | xargs -r cat
}

# A block that starts with a comment such as "# ucc.conf" is that whole file.
file_name_of() { # BLOCK
  sed -En '1s/^# (\w+\.\w+)$/\1/p' "$1"
}

# Builds the package, and defines torchrun for it on loopback. Returns 1 if there is no torch to use.
find_torch() {
  [[ -n ${STRETTO_PYTHON:-} ]] && ! is_sanitized || return 1
  succeeds make --silent -C "$STRETTO_BUILD" python PYTHON="$STRETTO_PYTHON"
  # A program and not a function, since stretto-run starts it.
  mkdir -p "$scratch/bin"
  cat >"$scratch/bin/torchrun" <<'END'
#!/bin/sh
PYTHONPATH=$STRETTO_BUILD/python exec "$STRETTO_PYTHON" -m torch.distributed.run \
  --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 "$@"
END
  chmod +x "$scratch/bin/torchrun"
  PATH=$scratch/bin:$PATH
}
