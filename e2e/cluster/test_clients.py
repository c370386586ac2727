"""The LangGraph example and the Deep Agents suite, through the chart's Service."""

import pytest
from test_deepagents_standard import TestKernelBoxSandbox  # noqa: F401
from test_examples import test_the_analyst  # noqa: F401

from kernelboxd import Client, NotFoundError


def test_each_replica_answers_for_the_other_s_sessions(release, client):
    one, two = (
        Client(f"http://{p['status']['podIP']}:8080", release.key) for p in release.daemons()
    )
    for name, owner, other in (("first", one, two), ("second", two, one)):
        owner.execute(name, f"unsavable = (n for n in [{name!r}])")
        assert other.execute(name, "next(unsavable)").result == repr(name)


def test_a_tenant_s_key_comes_from_its_secret(release, daemon, client):
    client.execute("operator's", "pass")
    with pytest.raises(NotFoundError):
        Client(daemon.url, release.tenant_key).get_session("operator's")
