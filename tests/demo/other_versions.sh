#!/usr/bin/env bash
# other_versions.sh VERSION TEST [ARGUMENT...] runs TEST against conda-forge's build of that PostgreSQL.
set -euo pipefail
if ! command -v micromamba >/dev/null; then
  echo "skipped: micromamba is not installed"
  exit 77
fi
prefix=$(mktemp -d)
trap 'rm -rf "$prefix"' EXIT
chmod 755 "$prefix" # Under root, the server runs as nobody.
micromamba create --quiet --yes --prefix "$prefix/pg" --override-channels --channel conda-forge "postgresql=$1"
"$prefix/pg/bin/initdb" --version
PGBIN=$prefix/pg/bin "${@:2}"
