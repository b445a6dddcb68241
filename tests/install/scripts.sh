#!/usr/bin/env bash
# Which packages the scripts ask for. Stand-ins play dpkg, and an apt-get that fails before anything is built.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
[[ -e /etc/debian_version ]] || skip "only Debian's packages are installed"

mkdir bin
ln -s /bin/false bin/apt-get
ln -s /bin/false bin/sudo
cat >bin/dpkg-query <<'END'
#!/usr/bin/env bash
for package in $INSTALLED; do [[ $package == ${*: -1} ]] && echo -n "${3/'${db:Status-Status}'/installed}"; done
END
chmod +x bin/dpkg-query

# wanted INSTALLED SCRIPT [ARGUMENT...]
wanted() {
  { INSTALLED=$1 PATH=$scratch/bin:$PATH "$root/scripts/$2" "${@:3}" </dev/null 2>&1 || true; } |
    sed -n 's/^Missing packages: //p'
}

packages() {
  [[ $(wanted '' test format) == 'clang-format-19 shellcheck' ]] || fail "format wants $(wanted '' test format)"
  [[ $(wanted '' test tsan) != *postgresql* ]] || fail "tsan wants PostgreSQL"
  local stages
  mapfile -t stages < <(grep -oP '^stage_\K[\w-]+' "$root/scripts/test")
  for stage in "${stages[@]}"; do
    [[ $(wanted '' test "$stage") ]] || fail "$stage names no packages"
  done
  for script in test bench; do
    [[ $(wanted libboost-regex1.74.0 $script) == *libboost-dev* ]] || fail "$script does not want Boost"
    [[ $(wanted libboost1.81-dev $script) != *boost* ]] || fail "$script wants a second Boost"
  done
}

"$@"
