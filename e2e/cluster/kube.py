"""The Helm chart as installed on the test cluster."""

import json
import secrets
import subprocess
import time

from harness import DEADLINE, ROOT, run

CHART = ROOT / "deploy" / "helm" / "kernelboxd"


def kubectl(*args, **settings):
    return run("kubectl", *args, **settings)


def get(*args):
    return json.loads(kubectl("get", "--output", "json", *args))


def create(kind, name, *args, **fields):
    manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
    kubectl("create", "--filename", "-", *args, input=json.dumps(manifest))


def eventually(condition):
    """Like wait_until, at a pace that suits a condition which starts kubectl."""
    deadline = time.monotonic() + 2 * DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.3)
    return value


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


class Release:
    """A release in namespaces of its own, which leaving the block removes."""

    def __init__(self, images):
        self.name = f"pytest-{secrets.token_hex(4)}"
        self.sandbox_namespace = f"{self.name}-sandboxes"
        self.here = f"--namespace={self.name}"
        self.key = secrets.token_hex(16)
        self._images = images

    def __enter__(self):
        kubectl("create", "namespace", self.name)
        kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=restricted")
        self.add_secret("key", {"api-key": self.key})
        return self

    def __exit__(self, *_):
        try:
            print(kubectl(self.here, "get", "pods,events"))
            print(kubectl(self.here, "logs", "--selector", self._selector, "--ignore-errors"))
        finally:
            both = [self.name, self.sandbox_namespace]
            kubectl("delete", "namespace", *both, "--wait=false", "--ignore-not-found")

    @property
    def _selector(self):
        return f"app.kubernetes.io/instance={self.name}"

    def add_secret(self, name, entries):
        create("Secret", name, self.here, stringData=entries)

    def apply(self, values):
        """Install or upgrade, without waiting."""
        daemon, sandbox = self._images
        flags = ["--set", f"image={daemon},sandboxes.image={sandbox},apiKey.secret=key"]
        command = ["helm", "upgrade", "--install", self.name, CHART, self.here, *flags]
        run(*command, "--values", "-", input=json.dumps(values))

    def await_rollout(self):
        """Wait until the daemons are all new and ready, and the old ones have ended."""
        kubectl(self.here, "rollout", "status", "deployment", self.name, "--timeout=5m")
        wanted = self.get("deployment")["spec"]["replicas"]
        eventually(lambda: [is_ready(pod) for pod in self.daemons()] == [True] * wanted)

    def restart(self):
        kubectl(self.here, "rollout", "restart", "deployment", self.name)
        self.await_rollout()

    def get(self, kind):
        return get(self.here, kind, self.name)

    def address(self):
        return f"{self.get('service')['spec']['clusterIP']}:8080"

    def daemons(self):
        return get(self.here, "pods", "--selector", self._selector)["items"]

    def sandboxes(self):
        return get("--namespace", self.sandbox_namespace, "pods")["items"]

    def doctor(self):
        command = ["kubectl", self.here, "exec", f"deployment/{self.name}", "--"]
        return subprocess.run([*command, "kernelboxd", "doctor"], capture_output=True, text=True)
