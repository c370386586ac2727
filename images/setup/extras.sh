#!/bin/sh
# Installs the recipe's own packages. Each line of a list is one argument, which
# no shell reads.
set -eu
cd /opt/kernelbox/build

if [ -s extra-apt.txt ]; then
	apt-get update -qq --error-on=any
	DEBIAN_FRONTEND=noninteractive xargs -d '\n' -a extra-apt.txt \
		apt-get install -qq --no-install-recommends -o Dpkg::Use-Pty=0 --
	rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
fi

# Any pin may move but ipykernel's.
if [ -s extra-pip.txt ]; then
	xargs -d '\n' -a extra-pip.txt sh pip-install.sh -- "$(grep '^ipykernel==' requirements.txt)"
fi
