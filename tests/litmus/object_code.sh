#!/usr/bin/env bash
# object_code.sh ARCHITECTURE gcc|clang checks that notifying nobody takes no locked instruction, fence or call.
# The idle path is the one that takes no branch: from a function's start to its first return.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
target=$1-linux-gnu
if [[ $2 == gcc ]]; then cxx=("$target-g++"); else cxx=(clang++-19 "--target=$target"); fi
for program in "${cxx[0]}" "$target-g++" "$target-objdump"; do
  command -v "$program" >/dev/null || { echo "skipped: $program is not installed" && exit 77; }
done

includes=("$here"/../../*/include)
object=$(mktemp)
trap 'rm -f "$object"' EXIT
"${cxx[@]}" -std=c++20 -O2 -Wall -Wextra -Werror "${includes[@]/#/-I}" -c "$here/fast_paths.cpp" -o "$object"

"$target-objdump" -d --no-show-raw-insn "$object" | awk '
  function finish() {
    wrong = name ~ /^fast_/ ? costly != "" || count > 14 : costly == ""
    printf "%-24s %2d instructions%s%s\n", name, count, costly, wrong ? "  WRONG" : ""
    failed += wrong
    ++seen
    name = ""
  }
  $2 ~ /^<(fast|slow)_[a-z_]*>:$/ { name = $2; gsub(/[<>:]/, "", name); count = 0; costly = ""; next }
  name == "" || NF < 2 { next }
  { ++count }
  $2 ~ /^(lock|[lms]fence|call|jmp|syscall)/ || ($2 ~ /^xchg/ && /\(/) { costly = costly ", " $2 }
  $2 ~ /^(d[ms]b|isb|b|bl|blr|br|svc)$/ || $2 ~ /^(lda?x|stl?x|cas|swp|ldadd|ldset|ldclr)/ { costly = costly ", " $2 }
  $2 ~ /^(ret|retq|jmp|b)$/ { finish() }
  END { exit failed > 0 || seen != 8 }
'
