#!/usr/bin/env bash
# Usage: daemon-image.sh [TAG]
# Builds the daemon's own image from the source, and prints its tag. BASE names
# the image that gives it its certificate authorities.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

tag=${1:-kernelboxd:local}
if [ -z "${BASE:-}" ] && ! docker image inspect python:3.12-slim >/dev/null 2>&1 &&
	docker image inspect kernelboxd-base:local >/dev/null 2>&1; then
	BASE=kernelboxd-base:local
fi

lock daemon-image
arch=$(docker version --format '{{.Server.Arch}}')
GOOS=linux GOARCH=$arch make --silent -C "$ROOT" build BIN="$CACHE/daemon-image" ENGINE_ARCH="$arch" >&2
docker build --network none --file "$ROOT/deploy/Dockerfile" ${BASE:+--build-arg "BASE=$BASE"} --tag "$tag" \
	"$CACHE/daemon-image" >"$CACHE/daemon-image.log" 2>&1 || fail_with_log "$CACHE/daemon-image.log" "the image could not be built"
echo "$tag"
