#!/usr/bin/env bash
# Builds the pinned golangci-lint into .cache/bin.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

VERSION=2.15.0

lock linter
[ "$("$CACHE/bin/golangci-lint" version --short 2>/dev/null)" = "$VERSION" ] && exit
say "Building golangci-lint $VERSION, which takes a few minutes the first time."
GOBIN=$CACHE/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$VERSION"
