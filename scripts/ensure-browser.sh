#!/usr/bin/env bash
# Makes sure that Chromium is installed, and prints its path for the browser tests.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

find_browser() {
	local name
	for name in ${CHROMIUM:+"$CHROMIUM"} chromium chromium-browser google-chrome \
		"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"; do
		command -v "$name" && return
	done
	return 1
}

lock browser
find_browser && exit
can_apt_install || die "the browser tests need Chromium or Chrome on PATH, or its path in CHROMIUM." \
	"Install it, for example with 'sudo apt-get install chromium'."
# The fonts are those that the dashboard prefers, so that screenshots match.
apt_install chromium fonts-inter fonts-jetbrains-mono
find_browser
