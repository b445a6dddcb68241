# Shared by the scripts in this folder. Source it; it sets $root to the checkout.
# shellcheck shell=bash disable=SC2034

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(g++ meson ninja-build pkgconf)
demo_packages=(libabsl-dev libcli11-dev liburcu-dev libisal-dev nlohmann-json3-dev)
bench_packages=(libasio-dev libbenchmark-dev libboost-dev libck-dev libconcurrentqueue-dev libnsync-dev libtbb-dev libuv1-dev)

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

is_installed() {
  local pattern=$1
  # Any Boost will do, and libboost-dev would displace one that is not Debian's default.
  [[ $1 == libboost-dev ]] && pattern='libboost[0-9]*-dev'
  [[ $(dpkg-query -W -f ' ${db:Status-Status} ' "$pattern" 2>/dev/null) == *' installed '* ]]
}

# Installs those of the named Debian packages that are missing. Elsewhere it names them and goes on: Meson
# then reports each one that it cannot find.
need_packages() {
  if [[ ! -e /etc/debian_version ]]; then
    echo "This needs what Debian calls: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  echo "Missing packages: ${missing[*]}" >&2
  if [[ -t 0 ]]; then
    read -r -p "Install them with apt-get? [y/N] " answer
    [[ $answer == [yY]* ]] || die "install them, then run this again"
  fi
  ((EUID == 0)) || as_root=(sudo)
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  "${apt[@]}" update || die "could not install: ${missing[*]}"

  # Debian's PostgreSQL package would create a cluster and start it. We need only its programs.
  local no_cluster=/etc/postgresql-common/createcluster.d/latchkey.conf status=0
  if [[ " ${missing[*]} " == *" postgresql-"* ]]; then
    echo 'create_main_cluster = false' | "${as_root[@]}" install -D -m 644 /dev/stdin "$no_cluster"
  fi
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 || status=$?
  "${as_root[@]}" rm -f "$no_cluster"
  ((status == 0)) || die "could not install: ${missing[*]}"
}

# configure DIR [MESON_OPTION...] sets up a build folder, quietly unless that fails.
configure() {
  local dir=$1 log
  shift
  [[ -e $dir/build.ninja ]] && set -- --reconfigure "$@"
  log=$(meson setup "$@" "$dir" "$root" 2>&1) || die "could not set up $dir:"$'\n'"$log"
}
