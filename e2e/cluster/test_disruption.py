"""What becomes of sessions when pods go, and what the probes and the budget do about it."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
from harness import held_cell, wait_started
from harness import release as release_cell
from kube import create, eventually, get, is_ready, kubectl


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def delete_sandboxes(release, *flags):
    kubectl("--namespace", release.sandbox_namespace, "delete", "pods", "--all", *flags)


def test_a_deleted_pod_loses_only_what_no_checkpoint_held(release, client):
    client.execute("one", "kept = 7; open('file', 'w').write('here')", checkpoint=True)
    client.execute("one", "later = 8")
    delete_sandboxes(release)
    reply = client.execute("one", "kept, open('file').read(), 'later' in globals()")
    assert (reply.state, reply.result) == ("restored", "(7, 'here', False)")
    assert "later = 8" in reply.text


def count_until(stop, client):
    """Return how many increments were made. Each must see all the earlier ones."""
    count = 0
    while not stop.wait(0.05):
        count += 1
        reply = client.execute("counter", "count += 1; count")
        assert (reply.state, reply.result) == ("kept", str(count)), reply.text
    return count


def test_a_rolling_restart_loses_nothing(release, client):
    client.execute("asleep", "x = 'from a checkpoint'")
    client.hibernate("asleep")
    client.execute(
        "awake", "x = 'saved'; unsavable = (n for n in ['from memory'])", checkpoint=True
    )
    client.execute("counter", "count = 0")
    before, stop = names(release.daemons()), threading.Event()

    with ThreadPoolExecutor() as pool:
        counted = pool.submit(count_until, stop, client)
        try:
            release.restart()
        finally:
            stop.set()

    assert not before & names(release.daemons())
    assert client.execute("counter", "count").result == str(counted.result()) != "0"
    assert client.execute("awake", "next(unsavable)").result == "'from memory'"
    assert client.execute("asleep", "x").result == "'from a checkpoint'"
    delete_sandboxes(release)
    assert client.execute("awake", "x").result == "'saved'"


def test_a_running_cell_outlives_every_daemon(release, daemon, client):
    client.execute("one", "pass")
    with ThreadPoolExecutor() as pool:
        cell = pool.submit(client.execute, "one", held_cell("held"), timeout=600)
        wait_started(daemon, "one", "held")
        before = names(release.daemons())
        kubectl(release.here, "delete", "pods", *before, "--grace-period=1")
        release.await_rollout()
        release_cell(daemon, "one", "held")
    assert cell.result().status == "ok", cell.result().text
    assert client.download("one", "/tmp/held.started") == b"x"  # it ran once


def evict(release, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{release.name}/pods/{name}/eviction"
    command = ["kubectl", "create", "--raw", path, "--filename", "-"]
    return subprocess.run(command, input=json.dumps(body), capture_output=True, text=True)


def test_the_budget_lets_one_replica_be_evicted_and_not_both(release, client):
    client.execute("one", "unsavable = (n for n in ['from memory'])")
    first, second = names(release.daemons())
    eventually(lambda: release.get("pdb")["status"]["disruptionsAllowed"] == 1)
    create("ResourceQuota", "no-replacement", release.here, spec={"hard": {"pods": "0"}})
    try:
        eventually(lambda: get(release.here, "resourcequota", "no-replacement").get("status"))
        assert evict(release, first).returncode == 0
        assert "disruption budget" in evict(release, second).stderr
        eventually(lambda: names(release.daemons()) == {second})
        assert client.execute("one", "next(unsavable)").result == "'from memory'"
    finally:
        kubectl(release.here, "delete", "resourcequota", "no-replacement")
        # Any change ends the controller's back-off.
        kubectl(release.here, "annotate", "replicasets", "--all", "quota=lifted")
        release.await_rollout()


def probe_counts(pods, kind, result):
    """How often the kubelet has had that result from each pod."""
    lines = kubectl("get", "--raw", "/api/v1/nodes/node/proxy/metrics/probes").splitlines()
    lines = [line for line in lines if f'probe_type="{kind}",result="{result}"' in line]
    return [sum(int(x.split()[-1]) for x in lines if f'pod="{pod}"' in x) for pod in sorted(pods)]


def readiness(release, pod):
    """Ask the pod itself, since the kubelet stops reporting a probe that has failed often."""
    if address := get(release.here, "pod", pod)["status"].get("podIP"):
        with suppress(httpx.ConnectError):
            return httpx.get(f"http://{address}:8080/readyz", timeout=60).status_code
    return None


def test_without_redis_replicas_serve_on_and_a_new_one_waits(release, redis, daemon, client):
    client.execute("one", "unsavable = (n for n in ['from memory'])")
    old = names(release.daemons())
    failures = probe_counts(old, "Readiness", "failed")
    scale = [release.here, "scale", "deployment", release.name, "--replicas"]
    redis.kill()
    try:
        passes = max(probe_counts(old, "Readiness", "successful"))
        kubectl(*scale, "3")
        new = eventually(lambda: names(release.daemons()) - old)
        eventually(lambda: readiness(release, *new) == 503)
        (refusals,) = probe_counts(new, "Startup", "failed")
        eventually(lambda: probe_counts(new, "Startup", "failed")[0] > refusals)
        eventually(lambda: min(probe_counts(old, "Readiness", "successful")) > passes + 1)
        assert probe_counts(old, "Readiness", "failed") == failures
        assert names(filter(is_ready, release.daemons())) == old
        assert httpx.get(f"{daemon.url}/readyz", timeout=60).status_code == 503
    finally:
        kubectl(*scale, "2")
        redis.start()
    release.await_rollout()
    assert client.execute("one", "next(unsavable)").result == "'from memory'"


def test_liveness_probes_pass(release):
    pods = names(release.daemons())
    eventually(lambda: all(probe_counts(pods, "Liveness", "successful")))
    assert probe_counts(pods, "Liveness", "failed") == [0, 0]
