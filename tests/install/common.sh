# Shared by the checks in this folder. Each runs in a scratch folder outside the checkout, with the compiler
# in $CXX. Its first argument names the function to run.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$here/../.." && pwd)
read -r -a cxx <<<"${CXX:-c++}"
includes=("$root"/{waitlist,primitives,cv,latch,region}/include)
includes=("${includes[@]/#/-I}")
strict=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

skip() {
  echo "skipped: $*" >&2
  exit 77
}

need() {
  for program in "$@"; do
    command -v "$program" >/dev/null || skip "$program is not installed"
  done
}

# refused TEXT FLAG... compiles standard input, which must fail with TEXT in its first error.
refused() {
  local text=$1
  shift
  [[ ${cxx[*]} != *clang* ]] || set -- -ferror-limit=0 "$@" # Some checks count dozens of errors.
  if LC_ALL=C "${cxx[@]}" "${includes[@]}" -fsyntax-only -xc++ "$@" - 2>errors; then
    fail "it compiles, where '$text' was expected"
  fi
  [[ $(grep -m1 'error:' errors) == *"$text"* ]] || fail "the first error does not say '$text': $(<errors)"
}
