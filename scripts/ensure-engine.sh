#!/usr/bin/env bash
# Makes sure that a Docker engine answers. As root on Debian or Ubuntu it
# installs and starts one; elsewhere it says what to install.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

PATH=$PATH:/usr/sbin:/sbin
LOG=/var/log/kernelboxd-dockerd.log

answers() { have docker && docker version >/dev/null 2>&1; }

# is_running PIDFILE NAME: a pid may have been reused, or be a zombie's.
is_running() {
	local pid
	pid=$(cat "$1" 2>/dev/null) && grep -qsa "$2" "/proc/$pid/cmdline"
}

start_dockerd() {
	is_running /var/run/docker.pid dockerd && return
	# An engine that was killed leaves these, and the next one trusts them.
	rm -f /var/run/docker.pid /var/run/docker.sock
	local containerd=/var/run/docker/containerd/containerd
	is_running $containerd.pid containerd || rm -f $containerd.pid $containerd.sock*

	# Sandboxes have no network, so the machine's own is left alone.
	say "Starting dockerd; its log is $LOG."
	(cd / && exec setsid --fork dockerd --iptables=false --ip6tables=false --bridge=none \
		--ip-forward=false --ip-masq=false </dev/null >"$LOG" 2>&1 3>&- 4>&- 9>&-)
}

start_engine() {
	can_apt_install || die "no Docker engine answers. Install Docker Engine or Docker Desktop" \
		"(https://docs.docker.com/get-docker/) and start it. 'docker version' must work for this user."
	case ${DOCKER_HOST:-} in
	"" | unix:///var/run/docker.sock | unix:///run/docker.sock) ;;
	*) die "no Docker engine answers at DOCKER_HOST=$DOCKER_HOST. Start it, or unset DOCKER_HOST." ;;
	esac

	say "No Docker engine answers, so one will be started on this machine."
	have dockerd || apt_install docker.io
	have docker || apt_install docker-cli
	if [ -d /run/systemd/system ]; then
		systemctl start docker
	elif ! answers; then
		start_dockerd
	fi
	for _ in $(seq 240); do
		answers && return
		sleep 0.5
	done
	fail_with_log "$LOG" "the Docker engine did not start"
}

lock engine
answers || start_engine
