"""What the Helm chart renders and refuses. e2e/cluster installs it."""

import json
import subprocess

import pytest
import yaml
from harness import ROOT

CHART = ROOT / "deploy" / "helm" / "kernelboxd"
LEAST = {"image": "daemon:1", "sandboxes": {"image": "sandbox:1"}, "apiKey": {"secret": "key"}}
SHARED = {"replicas": 2, "redis": {"secret": "redis"}, "checkpoints": {"url": "s3://bucket"}}


@pytest.fixture
def helm(tools, tmp_path):
    def helm(values, *command):
        files = []
        for i, layer in enumerate((LEAST, values)):
            (tmp_path / f"{i}.json").write_text(json.dumps(layer))
            files += ["--values", tmp_path / f"{i}.json"]
        command = [tools / "helm", *command, CHART, "--namespace", "agents", *files]
        return subprocess.run(command, capture_output=True, text=True)

    return helm


@pytest.fixture
def render(helm):
    def render(values):
        done = helm(values, "template", "box")
        assert done.returncode == 0, done.stderr
        return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(done.stdout) if o}

    return render


@pytest.mark.parametrize("values", [{}, SHARED])
def test_lint(helm, values):
    done = helm(values, "lint", "--strict")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"image": ""}, "image is required"),
        ({"sandboxes": {"image": ""}}, "sandboxes.image is required"),
        ({"apiKey": {"secret": ""}}, "apiKey.secret is required"),
        (SHARED | {"redis": {}}, "more than one replica needs redis.secret"),
        (SHARED | {"checkpoints": {}}, "more than one replica needs checkpoints.url"),
        ({"checkpoints": {"url": "/tmp/gone"}}, "checkpoints/url"),
        ({"checkpoints": {"url": "off", "claim": "nfs"}}, "not both"),
        ({"sandboxes": {"namespace": "agents"}}, "must differ from the release's"),
        ({"sandboxes": {"networkPolicy": "off"}}, "sandboxes/networkPolicy"),
        ({"settings": {"redis_url": "redis://x"}}, "is the chart's to set; use redis.secret"),
        ({"tenants": {"acme": {"secret": "acme", "keys": ["k"]}}}, "list no keys"),
        ({"replicaCount": 2}, "replicaCount"),
    ],
)
def test_unsafe_values_are_refused(helm, values, reason):
    done = helm(values, "template", "box")
    assert done.returncode != 0
    assert reason in done.stderr


@pytest.mark.parametrize(
    ("values", "has_volume"),
    [
        ({}, True),
        ({"redis": {"secret": "redis"}}, True),
        ({"checkpoints": {"url": "s3://bucket"}}, True),
        (SHARED, False),
        (SHARED | {"checkpoints": {"claim": "nfs"}}, False),
    ],
)
def test_state_with_no_other_place_gets_a_volume_and_one_daemon(render, values, has_volume):
    objects = render(values)
    assert (("PersistentVolumeClaim", "box") in objects) == has_volume
    assert (objects["Deployment", "box"]["spec"]["strategy"]["type"] == "Recreate") == has_volume


def test_the_policy_that_confines_sandboxes_outlives_the_release(render):
    policy = render({"sandboxes": {"createNamespace": False}})["NetworkPolicy", "box"]
    assert policy["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


def test_a_private_authority_becomes_the_bundle(render):
    objects = render({"tls": {"secret": "tls", "caKey": "ca.crt"}})
    config = yaml.safe_load(objects["ConfigMap", "box"]["data"]["kernelboxd.yaml"])
    assert config["ca-bundle"] == "/etc/kernelboxd/tls/ca.crt"


def test_a_changed_setting_replaces_the_pods(render):
    before, after = (render({"settings": {"pool": n}})["Deployment", "box"] for n in (1, 2))
    assert before["spec"]["template"] != after["spec"]["template"]


def test_the_grace_period_covers_a_long_drain(render):
    objects = render({"drainSeconds": 600})
    config = yaml.safe_load(objects["ConfigMap", "box"]["data"]["kernelboxd.yaml"])
    pod = objects["Deployment", "box"]["spec"]["template"]["spec"]
    assert config["drain-timeout"] == "600s"
    assert pod["terminationGracePeriodSeconds"] > 630
