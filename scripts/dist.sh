#!/usr/bin/env bash
# Usage: dist.sh VERSION OS/ARCH...
# Fills dist/ with an archive for each platform, the Python package and checksums.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

version=$1
shift
cd "$ROOT"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf dist
mkdir dist

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=kernelboxd_${version}_${os}_$arch
	say "Building $name."
	GOOS=$os GOARCH=$arch make --silent build BIN="$stage/$name" ENGINE_ARCH="$arch" VERSION="$version"
	cp README.md LICENSE "$stage/$name"
	COPYFILE_DISABLE=1 tar -czf "dist/$name.tar.gz" -C "$stage" "$name"
done

uv build --quiet --no-create-gitignore --out-dir dist clients/python

cd dist
if have sha256sum; then sha256sum -- *; else shasum -a 256 -- *; fi >"$stage/SHA256SUMS"
mv "$stage/SHA256SUMS" .
ls -1
