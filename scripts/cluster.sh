#!/usr/bin/env bash
# A one-node Kubernetes cluster for the tests. It needs root on Linux, and lives
# in network, mount and process namespaces of its own.
#
#   cluster.sh up             start it, unless it runs
#   cluster.sh load IMAGE...  copy images from the Docker engine into it, unless it has them
#   cluster.sh exec CMD...    run a command on its network, with kubectl, helm and ctr
#   cluster.sh down           stop it and remove all that it made
#
# CLUSTER_DIR holds its state and logs; the default is .cache/cluster.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

STATE=$(realpath -m "${CLUSTER_DIR:-$CACHE/cluster}")
CGROUP=kernelboxd-cluster-$(cksum <<<"$STATE" | cut -d' ' -f1)
NODE=$ROOT/scripts/cluster/node.sh
PAUSE=kernelboxd-pause:local
SOCKET=/run/containerd/containerd.sock
export CLUSTER_DIR=$STATE CLUSTER_NODE_IP=10.87.0.1 KUBECONFIG=$STATE/kubeconfig
PATH=$STATE/bin:$PATH:/usr/sbin:/sbin

# Sets node to the id of the cluster's first process. An id may have been reused.
is_up() {
	node=$(cat "$STATE/pid" 2>/dev/null) && grep -qsaF "$CGROUP" "/proc/$node/cmdline"
}

require_up() { is_up || die "no cluster runs in $STATE. Start one with '$0 up'."; }

install() {
	local missing=() name
	have containerd || missing+=(containerd)
	have ip || missing+=(iproute2)
	[ -x /usr/lib/cni/bridge ] || missing+=(containernetworking-plugins)
	for name in iptables openssl; do have $name || missing+=("$name"); done
	if [ ${#missing[@]} -gt 0 ]; then
		can_apt_install || die "the cluster needs these Debian packages, or their like: ${missing[*]}"
		apt_install "${missing[@]}"
	fi
	"$ROOT/scripts/ensure-kubernetes.sh"
}

# await LOG CMD... waits for the command to succeed, and shows that log if it never does.
await() {
	local log=$STATE/log/$1.log deadline=$((SECONDS + 300))
	shift
	until is_up && "$@" >/dev/null 2>&1; do
		[ ! -e "$STATE/stopped" ] || fail_with_log "$STATE/log/$(cat "$STATE/stopped").log" "the cluster stopped"
		[ $SECONDS -lt $deadline ] || fail_with_log "$log" "the cluster did not start"
		sleep 0.5
	done
}

on_network() { nsenter --target "$node" --net "$@"; }
containerd_ctl() { nsenter --target "$node" --net --mount --pid ctr --address $SOCKET --namespace k8s.io "$@"; }

start() {
	install
	down
	say "Starting a cluster; its logs are in $STATE/log."
	mkdir -p "$STATE/log"
	chmod 700 "$STATE"
	ln -s "$CACHE/kubernetes/bin" "$STATE/bin"
	(cd / && exec setsid --fork unshare --net --mount --pid --fork "$NODE" "$CGROUP" "$PAUSE" \
		</dev/null >"$STATE/log/node.log" 2>&1 3>&- 4>&- 9>&-)

	(cd "$ROOT" && CGO_ENABLED=0 go build -trimpath -buildvcs=false -o "$STATE/pause" ./scripts/cluster/pause)
	tar -C "$STATE" -c pause | docker import --change 'ENTRYPOINT ["/pause"]' - $PAUSE >/dev/null
	await containerd containerd_ctl version
	load $PAUSE
	docker image rm $PAUSE >/dev/null
}

up() {
	"$ROOT/scripts/ensure-engine.sh"
	is_up || start
	await kube-apiserver on_network kubectl get --raw /readyz
	await kubelet on_network kubectl wait node/node --for condition=Ready --timeout 5s
	await kube-controller-manager on_network kubectl get serviceaccount default
}

# containerd lists an image under both its name and its id, and a name may have moved.
is_loaded() {
	containerd_ctl images list | awk -v name="$1" -v id="$(docker image inspect --format '{{.Id}}' "$1")" '
		$1 == name || $1 == "docker.io/" name || $1 == "docker.io/library/" name { named = $3 }
		$1 == id { identified = $3 }
		END { exit !(named && named == identified) }'
}

load() {
	require_up
	local image
	for image; do
		is_loaded "$image" || docker save "$image" | containerd_ctl images import - >/dev/null
	done
}

down() {
	local dir deadline=$((SECONDS + 120))
	if is_up; then
		# The kernel ends the rest of the namespace, and the mounts and the network go with it.
		kill -KILL "$node"
		# It is the last to go. Until then, the others may write files and make cgroups.
		while [ -e "/proc/$node" ]; do
			[ $SECONDS -lt $deadline ] || die "the cluster's first process, $node, did not end"
			sleep 0.2
		done
	fi
	for dir in /sys/fs/cgroup/{,*/}"$CGROUP"; do
		until [ ! -d "$dir" ] || find "$dir" -depth -type d -delete 2>/dev/null; do
			[ $SECONDS -lt $deadline ] || die "$dir still holds processes"
			sleep 0.2
		done
	done
	# CLUSTER_DIR may name any folder, so only one that start made is removed.
	if [ -L "$STATE/bin" ] && [ -f "$STATE/log/node.log" ]; then
		rm -rf --one-file-system "$STATE"
	elif [ -e "$STATE" ]; then
		rmdir "$STATE" 2>/dev/null || die "$STATE holds something other than a cluster. Set CLUSTER_DIR to a new folder."
	fi
}

[ "$(uname) $(id -u)" = "Linux 0" ] || die "the test cluster needs root on Linux."
case ${1:-}:$# in
up:1 | down:1)
	lock cluster
	"$1"
	;;
load:1 | exec:1) die "'$1' needs an argument." ;;
load:*)
	lock cluster # Tests that start together want the same image.
	load "${@:2}"
	;;
exec:*)
	require_up
	# No proxy can be reached from that network.
	unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
	export CONTAINERD_ADDRESS=/proc/$node/root$SOCKET CONTAINERD_NAMESPACE=k8s.io
	exec nsenter --target "$node" --net "${@:2}"
	;;
*) die "usage: $0 up | load IMAGE... | exec CMD... | down" ;;
esac
