#!/bin/sh
# Adds the sandbox's user and the folders that it may write to.
set -eu

# Ubuntu's images, among others, have already given out id 1000.
if taken=$(getent passwd 1000); then userdel "${taken%%:*}"; fi
if taken=$(getent group 1000); then groupdel --force "${taken%%:*}"; fi
groupadd --gid 1000 sandbox_user
useradd --uid 1000 --gid 1000 --home-dir /home/user --no-create-home --no-log-init \
	--shell /bin/bash sandbox_user

set -- /workspace /home/user /large_tool_results /conversation_history /run/kernelbox
mkdir -p "$@"

# A new home volume starts as a copy of this folder, so no session waits for
# matplotlib to scan the fonts.
HOME=/home/user python3 -c 'import matplotlib.font_manager'
chown -R 1000:1000 "$@"

# This is the interpreter's own pip.conf, so virtual environments ignore it.
python3 -m pip config --quiet --site set install.user true

# A login shell resets PATH.
echo "export PATH='/home/user/.local/bin:$PATH'" >/etc/profile.d/kernelbox.sh
