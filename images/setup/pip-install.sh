#!/bin/sh
# Runs pip install for the whole image.
set -eu

# The index URL may hold credentials. It arrives as ftp_proxy because proxy
# settings are the only build arguments that the classic builder never records.
if [ -n "${ftp_proxy:-}" ]; then
	export PIP_INDEX_URL="$ftp_proxy"
	unset ftp_proxy
fi
PIP_ROOT_USER_ACTION=ignore exec python3 -m pip install --no-input --no-user "$@"
