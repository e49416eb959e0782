#!/usr/bin/env bash
# A release holds every tracked file, and nothing else but what autoreconf makes.
source "$(dirname "$0")/../tools/expect.sh"
[[ -e $STRETTO_SOURCE/.git ]] || skip "needs a git checkout"
cd "$scratch"

succeeds make -C "$STRETTO_BUILD" distdir distdir="$scratch/release" top_distdir="$scratch/release"
find release -type f -printf '%P\n' | sort >released

files() { git -C "$STRETTO_SOURCE" -c safe.directory='*' ls-files "$@" | sort; }
comm -23 <(files --cached) <(files --deleted) >tracked
files --others --exclude-standard >new

succeeds comm -13 released tracked
prints_times 1 .
prints '^\.gitignore$'

succeeds comm -23 released <(sort tracked new)
sed -Ei '\,^(Makefile\.in|aclocal\.m4|configure|build-aux/.*|m4/(libtool|lt.*)\.m4|src/build_config\.h\.in)$,d' "$output"
prints_times 0 .

# The recipe cannot read the version from the header.
succeeds grep -x "  version: $(sed -n 's/^VERSION = //p' "$STRETTO_BUILD/Makefile")" release/package/conda/recipe.yaml
