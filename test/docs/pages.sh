# shellcheck shell=bash
# Takes the examples out of the README and the pages under docs/.
source "$(dirname "${BASH_SOURCE[0]}")/../tools/expect.sh"

# shellcheck disable=SC2034  # For the tests.
pages=("$STRETTO_SOURCE"/README.md "$STRETTO_SOURCE"/docs/*.md)

# Enters a new folder that has a file for each block of the page, such as 1.c for its first in C.
# Sets `name` to the page's.
open_page() { # PAGE
  name=$(basename "$1" .md)
  mkdir "$scratch/$name"
  cd "$scratch/$name" || exit
  awk '/^```/ { language = substr($0, 4); file = language == "" ? "" : ++count[language] "." language; next }
    file != "" { print >file }' "$1"
}

# The page's blocks in that language, one after another.
blocks() { # LANGUAGE
  find . -maxdepth 1 -name "[0-9]*.$1" | sort -V | xargs -r cat
}
