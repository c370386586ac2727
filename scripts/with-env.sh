#!/usr/bin/env bash
# Runs a command with the settings that set-up recorded in .cache/env. The
# caller's own environment wins.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

if [ -f "$CACHE/env" ]; then
	while IFS='=' read -r name value; do
		[ -n "${!name:-}" ] || export "$name=$value"
	done <"$CACHE/env"
fi
exec "$@"
