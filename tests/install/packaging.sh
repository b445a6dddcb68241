#!/usr/bin/env bash
# Each way to get the library builds and runs the README's first example.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

version=$(<"$root/VERSION")
cp -r "$here/consumer" .
awk '/^```$/ { exit } inside; /^```cpp$/ { inside = 1 }' "$root/README.md" >consumer/hello.cpp

says_hello() {
  [[ $("$1") == "my commit is visible" ]] || fail "$1 did not greet"
}

# Commits what a clone would hold to a repository of its own, so that changes in hand are tested too.
make_repository() {
  need git
  unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
  export GIT_CONFIG_GLOBAL=/dev/null
  git init -q -b main origin
  git -C origin --work-tree="$root" add -A
  git -C origin -c user.name=test -c user.email=test@invalid commit -qm snapshot
  git -C origin reset -q --hard
}

# install_from SOURCE [OPTION...] installs with no package and no CMake in sight.
install_from() {
  PKG_CONFIG=false CMAKE=false meson setup --auto-features=disabled --prefix="$scratch/prefix" "${@:2}" build "$1"
  [[ $(meson introspect build --targets) == "[]" ]] || fail "something is built for a consumer"
  meson install -C build --quiet
  rm -r build
}

use_pkg_config() {
  need pkg-config
  export PKG_CONFIG_LIBDIR=$scratch/prefix/share/pkgconfig
  pkg-config --exact-version="$version" latchkey || fail "pkg-config has another version"
  pkg-config --cflags --libs latchkey | xargs "${cxx[@]}" -std=c++20 consumer/hello.cpp -o hello
  says_hello ./hello
}

use_cmake() {
  need cmake
  cmake -G Ninja -S consumer -B consumer-build "$@"
  ninja -C consumer-build | tee built
  [[ $(grep -c Building built) == 1 ]] || fail "something is built for a consumer"
  says_hello consumer-build/hello
}

installed() {
  install_from "$root"
  for header in "$root"/*/include/latchkey/{,detail/*/}*.hpp; do
    cmp "$header" "prefix/include/latchkey/${header##*/include/latchkey/}"
  done
  use_pkg_config
  mv prefix "moved prefix"
  use_cmake -DCMAKE_PREFIX_PATH="$scratch/moved prefix" -DWANTED="$version"
  if cmake consumer-build -DWANTED=99 2>refusal; then fail "CMake takes it for version 99"; fi
  grep -q "version: $version" refusal || fail "$(<refusal)"
}

from_archive() {
  make_repository
  meson setup --auto-features=disabled origin/build origin
  meson dist -C origin/build --no-tests --formats gztar
  tar -xf "origin/build/meson-dist/latchkey-$version.tar.gz"
  rm -rf origin
  install_from "latchkey-$version" --includedir=include/other
  rm -r "latchkey-$version"
  use_pkg_config
  use_cmake -DCMAKE_PREFIX_PATH="$scratch/prefix" -DWANTED="$version"
}

fetch_content() {
  make_repository
  mkdir no-meson
  ln -s "$(type -P false)" no-meson/meson
  PATH=$scratch/no-meson:$PATH use_cmake -DURL="file://$scratch/origin"
}

wrap() {
  make_repository
  mkdir consumer/subprojects
  cat >consumer/subprojects/latchkey.wrap <<END
[wrap-git]
url = file://$scratch/origin
revision = main

[provide]
dependency_names = latchkey
END
  meson setup --wrap-mode=forcefallback --prefix="$scratch/prefix" consumer-build consumer
  meson install -C consumer-build | tee built
  [[ $(grep -c Compiling built) == 1 ]] || fail "something is built for a consumer"
  [[ $(ls prefix) == bin ]] || fail "the consumer installs the library's files"
  says_hello prefix/bin/hello
}

copied() {
  mkdir include
  cp -r "$root"/*/include/latchkey include
  "${cxx[@]}" -std=c++20 -pthread -I include consumer/hello.cpp -o hello
  says_hello ./hello
}

"$@"
