#!/usr/bin/env bash
# Makes sure that Kubernetes, etcd, Helm and Compose are in .cache/kubernetes.
# It starts nothing: cluster.sh does.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

PACKAGES=(kubernetes-{server,node,client}"=1.34" etcd kubernetes-helm docker-compose)
PREFIX=$CACHE/kubernetes

lock kubernetes
[ "$(cat "$PREFIX/packages" 2>/dev/null)" = "${PACKAGES[*]}" ] && exit
have micromamba || die "the deployment tests need micromamba, to fetch Kubernetes, Helm and Compose from conda-forge."
say "Installing ${PACKAGES[*]} from conda-forge."
conda_install kubernetes "${PACKAGES[@]}"
echo "${PACKAGES[*]}" >"$PREFIX/packages"
