#!/usr/bin/env bash
# Makes sure that the engine has a base for the sandbox image: the default one
# if it can be pulled, or else one bootstrapped from this machine's apt sources.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

DEFAULT=python:3.12-slim
LOCAL=kernelboxd-base:local

present() { docker image inspect "$1" >/dev/null 2>&1; }

# private_ca_bundle prints this machine's CA bundle if it has been added to, as
# it is behind a proxy that signs HTTPS itself.
private_ca_bundle() {
	if compgen -G '/usr/local/share/ca-certificates/*.crt' >/dev/null; then
		echo /etc/ssl/certs/ca-certificates.crt
	fi
}

apt_sources() {
	grep -lsE '^(deb |Types:)' /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources} || true
}

bootstrap() {
	say "$DEFAULT cannot be pulled, so $LOCAL will be built in its place."
	if ! have mmdebstrap; then
		can_apt_install || die "set KERNELBOX_BASE_IMAGE to a Debian- or Ubuntu-like image with" \
			"Python 3.11 or later that the engine has or can pull, or install mmdebstrap."
		apt_install mmdebstrap
	fi
	local suite sources
	suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	mapfile -t sources < <(apt_sources)
	trap 'rm -f "$CACHE/base.tar"' EXIT
	mmdebstrap --variant=minbase --include=python3,python3-pip,python3-venv,ca-certificates \
		"$suite" "$CACHE/base.tar" "${sources[@]}" </dev/null >"$CACHE/base.log" 2>&1 ||
		fail_with_log "$CACHE/base.log" "mmdebstrap failed"
	docker import "$CACHE/base.tar" "$LOCAL" >/dev/null
}

"$ROOT/scripts/ensure-engine.sh"
lock base-image
set_env KERNELBOX_CA_BUNDLE "$(private_ca_bundle)"

case ${KERNELBOX_BASE_IMAGE:-$LOCAL} in
"$LOCAL") ;;
*) exit ;; # The caller has chosen a base.
esac

if present $DEFAULT || { ! present $LOCAL && docker pull $DEFAULT >&2; }; then
	set_env KERNELBOX_BASE_IMAGE
else
	present $LOCAL || bootstrap
	set_env KERNELBOX_BASE_IMAGE $LOCAL
fi
