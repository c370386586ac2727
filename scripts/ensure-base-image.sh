#!/usr/bin/env bash
# Makes sure that the engine has a base for the sandbox image: the default one
# if it can be pulled, or else one bootstrapped from this machine's apt sources.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

DEFAULT=python:3.12-slim
LOCAL=kernelboxd-base:local # The daemon knows this name too.

present() { docker image inspect "$1" >/dev/null 2>&1; }

# A proxy that signs HTTPS itself has its certificate added here.
PRIVATE_CAS=/usr/local/share/ca-certificates
has_private_ca() { compgen -G "$PRIVATE_CAS/*.crt" >/dev/null; }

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
	local suite sources hooks=()
	suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
	mapfile -t sources < <(apt_sources)
	if has_private_ca; then
		hooks=(--customize-hook="sync-in $PRIVATE_CAS $PRIVATE_CAS" --chrooted-customize-hook=update-ca-certificates)
	fi
	trap 'rm -f "$CACHE/base.tar"' EXIT
	mmdebstrap --variant=minbase --include=python3,python3-pip,python3-venv,ca-certificates \
		"${hooks[@]}" "$suite" "$CACHE/base.tar" "${sources[@]}" </dev/null >"$CACHE/base.log" 2>&1 ||
		fail_with_log "$CACHE/base.log" "mmdebstrap failed"
	docker import "$CACHE/base.tar" "$LOCAL" >/dev/null
}

"$ROOT/scripts/ensure-engine.sh"
lock base-image

base=${KERNELBOX_BASE_IMAGE:-$DEFAULT}
if [ "$base" = $DEFAULT ] && ! present $DEFAULT; then
	if present $LOCAL || ! docker pull $DEFAULT >&2; then base=$LOCAL; fi
fi
if [ "$base" = $LOCAL ]; then
	present $LOCAL || bootstrap
fi

# Settings for the daemon, which with-env.sh loads. The local base needs none:
# it already trusts what this machine does.
if [ "$base" != $LOCAL ] && has_private_ca; then
	echo KERNELBOX_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt
fi >"$CACHE/env.new"
mv "$CACHE/env.new" "$CACHE/env"
