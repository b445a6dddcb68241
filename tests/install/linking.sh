#!/usr/bin/env bash
# However a program is linked, its modules share one table of waiters, with no flag for the purpose.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
need "${cxx[0]}"

# with "LINKER..." FLAG...
with() {
  local flags=(-std=c++20 -pthread -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections "${@:2}")
  local linked=0
  "${cxx[@]}" "${flags[@]}" "${includes[@]}" -c "$here/waits.cpp" "$here/wakes.cpp"
  echo 'int main() {}' | "${cxx[@]}" "${flags[@]}" -xc++ -c - -o empty.o
  for linker in $1; do
    local link=("${cxx[@]}" "${flags[@]}" -fuse-ld="$linker" "-Wl,--gc-sections")
    if ! "${link[@]}" empty.o -o empty 2>/dev/null; then
      echo "$linker is not installed, or cannot link any program with these flags"
      continue
    fi
    echo "linking with $linker"
    "${link[@]}" -shared -s wakes.o -o plugin.so
    "${link[@]}" -s waits.o -o host
    ./host ./plugin.so
    "${link[@]}" -static waits.o wakes.o -o whole
    ./whole
    ((++linked))
  done
  ((linked > 0)) || skip "no linker can do this"
}

"$@"
