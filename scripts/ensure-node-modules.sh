#!/usr/bin/env bash
# Makes DIR/node_modules hold what DIR/package-lock.json lists.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

[ $# = 1 ] || die "usage: $0 DIR"
cd "$1"
lock node
needed="this needs Node.js 20 or later, with npm, on PATH"
if ! have node || ! have npm; then
	can_apt_install || die "$needed."
	apt_install nodejs npm
fi
[ "$(node -p 'parseInt(process.versions.node)')" -ge 20 ] || die "$needed, and found $(node --version)."
cmp -s package-lock.json node_modules/installed-from && exit

say "Installing the npm packages of $1."
npm ci --no-audit --no-fund --ignore-scripts >&2
cp package-lock.json node_modules/installed-from
