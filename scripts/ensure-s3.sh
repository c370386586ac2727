#!/usr/bin/env bash
# Makes sure that SeaweedFS, the S3 server of the tests, is in .cache/s3. Tests
# start their own servers.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

VERSION=4.18

lock s3
[ -x "$CACHE/s3/bin/weed" ] || have weed && exit
have micromamba || die "the tests need SeaweedFS's 'weed' on PATH, or micromamba to fetch it." \
	"Install either, for example with 'brew install seaweedfs' or 'conda install -c conda-forge seaweedfs'."
say "Installing SeaweedFS $VERSION from conda-forge."
conda_install s3 "seaweedfs=$VERSION"
