#!/usr/bin/env bash
# The manual: each ```cpp block is a whole translation unit that compiles, and each link leads somewhere.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

pages=("$root"/*.md "$root"/docs/*.md)

code() {
  # A #line directive sends the compiler's messages to the page.
  awk '/^ *```$/ { block = "" }
       block { print > block }
       /^ *```(cpp|c\+\+)$/ { block = ++count ".cpp"; print "#line", FNR + 1, "\"" FILENAME "\"" > block }' "${pages[@]}"
  local compile=("${cxx[@]}" -std=c++20 "${strict[@]}" -Iprecompiled "${includes[@]}")
  # GCC uses this only for a block that begins by including that header, so it hides no missing #include.
  mkdir -p precompiled/latchkey
  echo '#include <latchkey/latchkey.hpp>' >all.hpp
  "${compile[@]}" -xc++-header all.hpp -o all.gch
  mv all.gch precompiled/latchkey/latchkey.hpp.gch
  "${compile[@]}" -fsyntax-only ./*.cpp
}

# The anchors that a page's headings get.
anchors() {
  sed -nE 's/^#+ //p' "$1" | tr '[:upper:] ' '[:lower:]-' | tr -cd 'a-z0-9_\n-'
}

# shellcheck disable=SC2016  # The backquotes are Markdown's.
links() {
  local broken=()
  for page in "${pages[@]}"; do
    while IFS='#' read -r file anchor; do
      local target=${file:+${page%/*}/$file}
      target=${target:-$page}
      if [[ ! -e $target ]] || { [[ $anchor ]] && ! grep -qxF -- "$anchor" <(anchors "$target"); }; then
        broken+=("${page#"$root"/} -> $file${anchor:+#$anchor}")
      fi
    done < <(sed '/^ *```/,/^ *```/d; s/`[^`]*`//g' "$page" | grep -oP '\]\(\K[^):]+(?=\))')
  done
  ((${#broken[@]} == 0)) || fail "broken links:$(printf '\n%s' "${broken[@]}")"
}

"$@"
