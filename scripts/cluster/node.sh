#!/usr/bin/env bash
# Usage: node.sh CGROUP PAUSE_IMAGE
# The first process of the test cluster, which cluster.sh starts in new
# namespaces. When it ends, the cluster does.
set -euo pipefail

[ $$ = 1 ] || { echo "error: only cluster.sh may start this" >&2 && exit 1; }
CGROUP=$1 PAUSE=$2 IP=$CLUSTER_NODE_IP
PODS=10.87.0.0/16 SERVICES=10.88.0.0/16 API_SERVICE=10.88.0.1
cd "$CLUSTER_DIR"
failed=node
trap 'echo "$failed" >stopped' EXIT

isolate_files() {
	# /proc is still the machine's, so this is the id that works outside.
	local pid setting
	read -r pid _ </proc/self/stat
	mount -t proc proc /proc

	# Kubernetes and containerd write to fixed paths under these.
	mkdir -p var/lib var/log
	! mountpoint -q /var/lib/docker || umount --lazy /var/lib/docker
	mount -t tmpfs tmpfs /run
	mount --bind var/lib /var/lib
	mount --bind var/log /var/log

	# The kubelet would set these for the whole machine.
	for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
		kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
		cat "/proc/sys/$setting" >"/run/${setting//\//.}"
		mount --bind "/run/${setting//\//.}" "/proc/sys/$setting"
	done
	mount --make-rshared /
	echo "$pid" >pid
}

make_cgroups() {
	local dir
	if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
		mkdir -p "/sys/fs/cgroup/$CGROUP"
	else
		for dir in /sys/fs/cgroup/*/; do mkdir -p "$dir$CGROUP"; done
	fi
}

make_network() {
	ip link set lo up
	# A bridge without an address of its own borrows a pod's, and changes it as pods go.
	ip link add cni0 address 02:00:0a:57:00:01 type bridge
	ip address add "$IP/16" dev cni0
	ip link set cni0 up
	ip route add default dev cni0
	mkdir -p cni
	cat >cni/pods.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
		  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
		  "ipam": {"type": "host-local", "subnet": "$PODS", "gateway": "$IP", "routes": [{"dst": "0.0.0.0/0"}]}
		}]}
	END
}

# One certificate is the authority, the servers' and the administrator's.
make_credentials() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -keyout key.pem -out cert.pem \
		-subj /O=system:masters/CN=admin -addext "subjectAltName=IP:$IP,IP:$API_SERVICE"
	openssl pkey -in key.pem -pubout -out public.pem
	cat >kubeconfig <<-END
		apiVersion: v1
		kind: Config
		current-context: test
		contexts: [{name: test, context: {cluster: test, user: admin}}]
		clusters: [{name: test, cluster: {server: "https://$IP:6443", certificate-authority: "$PWD/cert.pem"}}]
		users: [{name: admin, user: {client-certificate: "$PWD/cert.pem", client-key: "$PWD/key.pem"}}]
	END
	chmod 600 kubeconfig
}

configure_node() {
	cat >containerd.toml <<-END
		version = 2
		disabled_plugins = ["io.containerd.internal.v1.opt"]
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "docker.io/library/$PAUSE"
		restrict_oom_score_adj = true
		cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
	END
	cat >kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {x509: {clientCAFile: "$PWD/cert.pem"}}
		tlsCertFile: "$PWD/cert.pem"
		tlsPrivateKeyFile: "$PWD/key.pem"
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		volumePluginDir: /var/lib/kubelet/volume-plugins
		cgroupDriver: cgroupfs
		cgroupRoot: /$CGROUP
		enforceNodeAllocatable: []
		podPidsLimit: 512
		oomScoreAdj: 0
		failSwapOn: false
		makeIPTablesUtilChains: false
		resolvConf: ""
		imageGCHighThresholdPercent: 100
		evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
	END
}

declare -A names
run() {
	"$@" >"log/$1.log" 2>&1 &
	names[$!]=$1
}

isolate_files
make_cgroups
make_network
make_credentials
configure_node

run containerd --config containerd.toml
run etcd --data-dir etcd --unsafe-no-fsync --logger zap --log-level warn
run kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$IP" --service-cluster-ip-range $SERVICES \
	--tls-cert-file cert.pem --tls-private-key-file key.pem --client-ca-file cert.pem --authorization-mode RBAC \
	--service-account-issuer https://kubernetes.default.svc \
	--service-account-key-file public.pem --service-account-signing-key-file key.pem \
	--kubelet-client-certificate cert.pem --kubelet-client-key key.pem --kubelet-preferred-address-types InternalIP
until kubectl get --raw /readyz >/dev/null 2>&1; do
	for pid in "${!names[@]}"; do
		kill -0 "$pid" || { failed=${names[$pid]} && exit 1; }
	done
	sleep 0.5
done

# A busy machine must not pass for a dead node.
run kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file cert.pem \
	--service-account-private-key-file key.pem --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins \
	--node-monitor-grace-period 10m
run kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
run kubelet --kubeconfig kubeconfig --config kubelet.yaml --hostname-override node --node-ip "$IP"
# The zeroes leave the machine's connection tracking as it is.
run kube-proxy --kubeconfig kubeconfig --hostname-override node --cluster-cidr $PODS --oom-score-adj 0 \
	--conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0

wait -n -p pid || true
failed=${names[$pid]}
