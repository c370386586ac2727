#!/usr/bin/env bash
# Puts the pinned golangci-lint in .cache/bin: conda-forge's build, or else one from source.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

VERSION=2.12.2
STAMP=$CACHE/bin/golangci-lint.version # conda-forge's build does not know its version.

lock linter
[ "$(cat "$STAMP" 2>/dev/null)" = "$VERSION" ] && exit
mkdir -p "$CACHE/bin"
if have micromamba; then
	say "Installing golangci-lint $VERSION from conda-forge."
	conda_install linter --no-deps "golangci-lint=$VERSION"
	install "$CACHE/linter/bin/golangci-lint" "$CACHE/bin"
else
	say "Building golangci-lint $VERSION, which takes a few minutes the first time."
	GOBIN=$CACHE/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$VERSION"
fi
echo "$VERSION" >"$STAMP"
