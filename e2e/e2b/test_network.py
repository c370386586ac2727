"""A sandbox can give up hosts that its profile allows, and can gain none."""

import pytest
from e2b import ALL_TRAFFIC, SandboxException
from sdk import stderr, value

PROXY = """
import http.client, os, urllib.parse
def proxy():
    return http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["http_proxy"]).netloc)
def status(host):
    connection = proxy()
    connection.request("GET", f"http://{host}/")
    return connection.getresponse().status
"""

FETCH_ON_LOAD = """
def fetch(url):
    import http.client, os
    connection = http.client.HTTPConnection(os.environ["http_proxy"].removeprefix("http://"))
    connection.request("GET", url)
    return connection.getresponse().status
class Later:
    def __init__(self, url): self.url = url
    def __reduce__(self): return fetch, (self.url,)
loaded = Later(os.environ["URL"])
"""


def statuses(sandbox, origins, **options):
    return value(sandbox, f"{PROXY}[status(host) for host in {origins}]", **options)


def test_hosts_are_narrowed_and_stay_so(create, daemon, origins):
    only_first = {"allow_out": origins[:1], "deny_out": [ALL_TRAFFIC]}
    sandbox = create("online", network=only_first)
    assert only_first.items() <= sandbox.get_info().network.items()
    assert statuses(sandbox, origins) == "[200, 403]"
    refused = sandbox.run_code(f"status({origins[1]!r})")
    assert "own network settings do not allow" in stderr(refused)
    assert statuses(sandbox, origins, context=sandbox.create_code_context()) == "[200, 403]"
    value(sandbox, FETCH_ON_LOAD, envs={"URL": f"http://{origins[1]}/"})
    (fork,) = sandbox.fork()
    assert (value(fork, "loaded"), statuses(fork, origins)) == ("403", "[200, 403]")
    daemon.client.restore(fork.sandbox_id, daemon.client.checkpoints(fork.sandbox_id)[0].id)
    assert value(fork, "loaded") == "403"

    with pytest.raises(SandboxException, match="profile does not allow"):
        sandbox.update_network({"allow_out": ["127.0.0.1:1"], "deny_out": [ALL_TRAFFIC]})
    assert statuses(sandbox, origins) == "[200, 403]"
    sandbox.update_network({})
    assert statuses(sandbox, origins) == "[200, 200]"

    value(sandbox, f"tunnel = proxy(); tunnel.set_tunnel({origins[0]!r}); tunnel.connect()")
    sandbox.update_network({"allow_internet_access": False})
    assert value(sandbox, "tunnel.sock.recv(1)") == "b''"
    assert statuses(sandbox, origins) == "[403, 403]"


def test_a_sandbox_can_start_with_no_network(create, origins):
    assert statuses(create("online", allow_internet_access=False), origins) == "[403, 403]"


def test_the_internet_can_be_asked_of_a_profile_that_allows_it(create):
    sandbox = create("open", allow_internet_access=True, network={"allow_out": ["*.example.com"]})
    assert sandbox.get_info().allow_internet_access is True
    with pytest.raises(SandboxException, match="profile does not allow"):
        sandbox.update_network({"allow_out": ["127.0.0.1/32"]})
    sandbox.update_network({"deny_out": [ALL_TRAFFIC]})
    assert sandbox.get_info().allow_internet_access is False
