#!/usr/bin/env bash
# Each link in the manual leads to a file, and to one of its headings if it names one.
source "$(dirname "$0")/pages.sh"

fenced=$'/^```/,/^```/'

# As GitHub makes them.
anchors_of() { # PAGE
  sed -n "${fenced}d; s/^#\+ //p" "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd '[:alnum:]_\n-'
}

list_broken_links() { # PAGE
  local path anchor
  sed "${fenced}d" "$1" | { grep -oP '\]\(\K(?!https?:)[^)]+' || true; } |
    while IFS='#' read -r path anchor; do
      local file=${1%/*}/${path:-${1##*/}}
      if [[ ! -e $file ]] || { [[ -n $anchor ]] && ! anchors_of "$file" | grep -xF -- "$anchor" >/dev/null; }; then
        echo "${1#"$STRETTO_SOURCE"/}: $path#$anchor"
      fi
    done
}

last_command="the search for broken links"
for page in "${pages[@]}" "$STRETTO_SOURCE/CHANGELOG.md"; do list_broken_links "$page"; done >"$output"
prints_times 0 .

printf '%s\n' '## ucc.conf and more' '[a](#uccconf-and-more) [b](#uccconf) [c](absent.md)' >"$scratch/page.md"
list_broken_links "$scratch/page.md" >"$output"
prints '/page.md: #uccconf$' '/page.md: absent.md#$'
prints_times 2 .
