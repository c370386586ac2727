#!/bin/sh
# Adds the CA bundle, the usual shell tools and pip.
set -eu

bundle=/opt/kernelbox/build/ca-bundle.crt
if [ -s $bundle ]; then
	mkdir -p /usr/local/share/ca-certificates /etc/ssl/certs
	cp $bundle /usr/local/share/ca-certificates/kernelbox.crt
	# apt may need it before update-ca-certificates is there to be run.
	cat $bundle >>/etc/ssl/certs/ca-certificates.crt
fi

if ! command -v apt-get >/dev/null; then
	echo "The base image has no apt-get. Choose one that is like Debian or Ubuntu." >&2
	exit 1
fi
set -- bash ca-certificates coreutils curl findutils gawk grep passwd procps sed
python3 -m pip --version >/dev/null 2>&1 || set -- "$@" python3-pip python3-venv
apt-get update -qq --error-on=any
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 "$@"
rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
update-ca-certificates >/dev/null 2>&1

if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
	echo "The base image has $(python3 --version). Choose one with Python 3.11 or later." >&2
	exit 1
fi
ln -sf python3 "$(dirname "$(command -v python3)")/python"

# Slim bases ship no bytecode, and a read-only root can never cache it.
python3 -m compileall -q -j 0 -x '/(tests?|site-packages)/' \
	"$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

for setting in break-system-packages disable-pip-version-check no-cache-dir; do
	python3 -m pip config --quiet --global set global.$setting true
done
python3 -m pip config --quiet --global set global.progress-bar off
