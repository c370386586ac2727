# shellcheck shell=bash
# Shared by the scripts here. Each ensure-*.sh does nothing when its part of
# the development set-up is already in place.

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$ROOT/.cache
VENV=$CACHE/venv
mkdir -p "$CACHE"

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

# lock NAME waits for other runs of the same step, and holds descriptor 9 until
# the script ends. A process that outlives the script must close it.
lock() {
	have flock || return 0
	exec 9>"$CACHE/$1.lock"
	flock 9
}

can_apt_install() {
	[ "$(id -u)" = 0 ] && have apt-get && grep -qsE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release
}

apt_install() (
	lock apt
	say "Installing $* with apt-get."
	export DEBIAN_FRONTEND=noninteractive
	{
		# One unreachable source fails the update, though the others may be enough.
		apt-get update || true
		apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@"
	} >"$CACHE/apt.log" 2>&1 9>&- || fail_with_log "$CACHE/apt.log" "apt-get could not install $*"
)

# conda_install NAME PACKAGE... makes .cache/NAME hold those packages of conda-forge.
conda_install() (
	name=$1
	shift
	lock conda
	rm -rf "${CACHE:?}/$name"
	micromamba create --yes --prefix "$CACHE/$name" --override-channels --channel conda-forge "$@" \
		>"$CACHE/$name.log" 2>&1 9>&- || fail_with_log "$CACHE/$name.log" "micromamba could not install $*"
)

fail_with_log() {
	tail -n 20 "$1" >&2
	die "$2; the whole log is $1"
}

# uv runs the venv's uv on the index that pip is set to use, which uv would ignore.
uv() (
	index=${PIP_INDEX_URL:-$("$VENV/bin/pip" config get global.index-url 2>/dev/null || true)}
	[ -z "$index" ] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
	VIRTUAL_ENV=$VENV UV_PYTHON=$VENV/bin/python exec "$VENV/bin/uv" "$@"
)
