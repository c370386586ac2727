#!/usr/bin/env bash
# Makes sure that the Docker engine has gVisor as the runtime "runsc". The engine
# is not restarted, and the rest of its daemon.json is kept.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

SETTINGS=/etc/docker/daemon.json

is_registered() { [[ $(docker info --format '{{range $name, $_ := .Runtimes}} {{$name}} {{end}}') == *" runsc "* ]]; }

# Sandboxes have no network, and Debian's runsc does not start with one.
register() {
	python3 - $SETTINGS "$(command -v runsc)" <<-'END'
		import json, pathlib, sys
		path = pathlib.Path(sys.argv[1])
		settings = json.loads(path.exists() and path.read_text().strip() or "{}")
		settings.setdefault("runtimes", {}).setdefault("runsc", {"path": sys.argv[2], "runtimeArgs": ["--network=none"]})
		path.parent.mkdir(exist_ok=True)
		path.write_text(json.dumps(settings, indent=2) + "\n")
	END
}

"$ROOT/scripts/ensure-engine.sh"
lock runsc
is_registered && exit

pid=$(cat /var/run/docker.pid 2>/dev/null || true)
if [ -n "${DOCKER_HOST:-}" ] || ! can_apt_install || ! grep -qsx dockerd "/proc/$pid/comm"; then
	die "the tests need gVisor registered with the Docker engine as 'runsc'. docs/deploy.md says how."
fi
have runsc || apt_install runsc
say "Adding runsc to $SETTINGS."
register
kill -HUP "$pid"
for _ in $(seq 120); do
	is_registered && exit
	sleep 0.5
done
die "the engine did not take the runtime from $SETTINGS; its log says why."
