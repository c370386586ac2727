"""What the chart lets the daemon do, and whom its network policy covers."""

import json

import pytest
from kube import get, kubectl


def allowed(namespace, account):
    """Ask the API server for all that a service account may do."""
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    command = [f"--as=system:serviceaccount:{account}", "create", "--raw", path, "--filename", "-"]
    answer = kubectl(*command, input=json.dumps(review | {"spec": {"namespace": namespace}}))
    rules = json.loads(answer)["status"]["resourceRules"]
    return {(verb, kind) for rule in rules for verb in rule["verbs"] for kind in rule["resources"]}


def granted(release, namespace):
    anyone = allowed(namespace, "default:nobody")
    return allowed(namespace, f"{release.name}:{release.name}") - anyone


def test_the_daemon_may_only_run_pods_among_the_sandboxes(release):
    pods = {(verb, "pods") for verb in ("create", "get", "list", "watch", "delete")}
    assert granted(release, release.sandbox_namespace) == pods | {("list", "events")}
    assert granted(release, release.name) == granted(release, "kube-system") == set()


@pytest.mark.usefixtures("daemon")
def test_doctor_passes_with_those_rights(release):
    done = release.doctor()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "runs and answers" in done.stdout


def test_the_sandboxes_namespace_refuses_an_unrestricted_pod(release):
    command = ["run", "plain", "--image=none", "--dry-run=server"]
    with pytest.raises(AssertionError, match='violates PodSecurity "restricted'):
        kubectl("--namespace", release.sandbox_namespace, *command)


def selects(selector, labelled):
    return selector["matchLabels"].items() <= labelled["metadata"]["labels"].items()


def test_the_network_policy_names_the_real_pods_and_port(release, client):
    client.execute("one", "pass")
    policy = get("--namespace", release.sandbox_namespace, "networkpolicy", release.name)["spec"]
    assert (policy["policyTypes"], policy.get("egress")) == (["Ingress", "Egress"], None)
    ((peer,), (port,)), *others = ((rule["from"], rule["ports"]) for rule in policy["ingress"])
    assert not others
    assert selects(peer["namespaceSelector"], get("namespace", release.name))
    assert [selects(peer["podSelector"], pod) for pod in release.daemons()] == [True, True]
    sandboxes = release.sandboxes()
    assert {selects(policy["podSelector"], pod) for pod in sandboxes} == {True}
    assert sandboxes[0]["spec"]["containers"][0]["ports"][0]["containerPort"] == port["port"]
