#!/usr/bin/env bash
# Usage: dist.sh FOLDER VERSION OS/ARCH...
# Fills FOLDER with an archive for each platform, the Python and TypeScript packages, and checksums.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

mkdir -p "$1"
dist=$(cd "$1" && pwd)
version=$2
shift 2
cd "$ROOT"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/out"

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name=kernelboxd_${version}_${os}_$arch
	say "Building $name."
	GOOS=$os GOARCH=$arch make --silent build BIN="$stage/$name" ENGINE_ARCH="$arch" VERSION="$version"
	cp README.md LICENSE "$stage/$name"
	COPYFILE_DISABLE=1 tar -czf "$stage/out/$name.tar.gz" -C "$stage" "$name"
done

uv build --quiet --no-create-gitignore --out-dir "$stage/out" clients/python
scripts/ensure-node-modules.sh clients/typescript
(cd clients/typescript && npm pack --loglevel=warn --pack-destination "$stage/out" >&2)

cd "$stage/out"
if have sha256sum; then sha256sum -- *; else shasum -a 256 -- *; fi >"$stage/SHA256SUMS"
mv "$stage/SHA256SUMS" .
ls -1
rm -f "$dist"/kernelboxd[_-]*.tar.gz "$dist"/kernelboxd-*.whl "$dist"/kernelboxd-*.tgz
mv -- * "$dist"
