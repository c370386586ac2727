#!/usr/bin/env bash
# Makes sure that redis-server is installed. Tests start their own servers.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

lock redis
have redis-server && exit
can_apt_install || die "the tests need redis-server on PATH. Install Redis, for example with" \
	"'sudo apt-get install redis-server' or 'brew install redis'."
apt_install redis-server
