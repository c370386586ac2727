#!/usr/bin/env bash
# Makes .cache/venv hold requirements-dev.txt and the Python client.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

VENV=$CACHE/venv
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

install() {
	# uv does not read pip's settings.
	local index
	index=${PIP_INDEX_URL:-$("$VENV/bin/pip" config get global.index-url 2>/dev/null || true)}
	[ -z "$index" ] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
	"$VENV/bin/uv" pip install --quiet --python "$VENV/bin/python" "$@"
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
install --requirement requirements-dev.txt
[ ! -f clients/python/pyproject.toml ] || install --editable clients/python
printf '%s\n' "$wanted" >"$STAMP"
