# A small Debian host whose PID 1 is systemd.
ARG BASE
FROM ${BASE}
USER root
RUN apt-get update -qq && apt-get install -qq --no-install-recommends systemd procps
ENV container=docker
# The container has a cgroup namespace of its own, which the engine mounts read-only.
ENTRYPOINT for tree in /sys/fs/cgroup /sys/fs/cgroup/systemd; do \
        ! mountpoint -q $tree || mount -o remount,bind,rw $tree; \
    done; \
    exec /lib/systemd/systemd
