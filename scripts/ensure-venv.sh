#!/usr/bin/env bash
# Makes .cache/venv hold requirements-dev.txt and the Python client.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

STAMP=$VENV/installed-from

inputs() {
	echo "$ROOT"
	cat requirements-dev.txt
	cat clients/python/pyproject.toml 2>/dev/null || true
}

create() {
	python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
		die "the tests need Python 3.11 or later as python3."
	if ! python3 -c 'import ensurepip' 2>/dev/null; then
		can_apt_install || die "Python's venv module is missing. Install python3-venv."
		apt_install python3-venv
	fi
	python3 -m venv --clear "$VENV"
	"$VENV/bin/pip" install --quiet --disable-pip-version-check "$(grep '^uv==' requirements-dev.txt)"
}

cd "$ROOT"
lock venv
wanted=$(inputs)
if ! "$VENV/bin/pip" --version >/dev/null 2>&1 || [ ! -x "$VENV/bin/uv" ]; then
	create
elif [ "$wanted" = "$(cat "$STAMP" 2>/dev/null)" ]; then
	exit
fi

say "Installing the Python development tools in .cache/venv."
uv pip install --quiet --requirement requirements-dev.txt
[ ! -f clients/python/pyproject.toml ] || uv pip install --quiet --editable clients/python
printf '%s\n' "$wanted" >"$STAMP"
