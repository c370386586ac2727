#!/usr/bin/env bash
# Makes .cache/peers hold benchmarks/requirements.txt and our Python client.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../scripts/lib.sh"

PEERS=$CACHE/peers
STAMP=$PEERS/installed-from

cd "$ROOT"
scripts/ensure-venv.sh
lock peers
wanted=$(echo "$ROOT" && cat benchmarks/requirements.txt images/requirements.txt clients/python/pyproject.toml)
[ -x "$PEERS/bin/python" ] && [ "$wanted" = "$(cat "$STAMP" 2>/dev/null)" ] && exit

say "Installing the peers in .cache/peers."
python3 -m venv --clear --without-pip "$PEERS"
# Without bytecode, a peer's kernel could pay to compile its imports at every start.
uv pip install --quiet --python "$PEERS/bin/python" --compile-bytecode \
	--requirement benchmarks/requirements.txt --editable clients/python
printf '%s\n' "$wanted" >"$STAMP"
