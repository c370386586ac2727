"""What no SDK of today sends, and a later one or another language's might."""

import base64
import gzip
import json
import struct

import httpx
import pytest
from envd import new_folder

START = "/process.Process/Start"
STAT = "/filesystem.Filesystem/Stat"
STREAM = {"Content-Type": "application/connect+json"}
UNARY = {"Content-Type": "application/json"}
BYTES = {"Content-Type": "application/octet-stream"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.fixture(scope="module")
def http(daemon, sandbox):
    token = {"X-Access-Token": sandbox.traffic_access_token}
    with httpx.Client(base_url=daemon.url, headers=token, timeout=120) as client:
        yield client


def envelope(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


def messages(response):
    pending = b""
    for chunk in response.iter_bytes():
        pending += chunk
        while len(pending) >= 5 and len(pending) >= (end := 5 + int.from_bytes(pending[1:5])):
            yield json.loads(pending[5:end])
            pending = pending[end:]


def test_a_tag_sigterm_and_keepalives(http):
    script = "trap 'exit 7' TERM; (echo ready; exec sleep 300) & wait"
    body = envelope({"process": {"cmd": "bash", "args": ["-c", script]}, "tag": "mine"})
    headers = STREAM | {"Keepalive-Ping-Interval": "1"}
    with http.stream("POST", START, content=body, headers=headers) as response:
        events = messages(response)
        wanted = [{"keepalive": {}}, {"data": {"stdout": base64.b64encode(b"ready\n").decode()}}]
        while wanted:
            event = next(events)["event"]
            wanted = [other for other in wanted if other != event]
        signal = {"process": {"tag": "mine"}, "signal": "SIGNAL_SIGTERM"}
        assert http.post("/process.Process/SendSignal", json=signal).json() == {}
        *_, end, trailer = events
    assert (end["event"]["end"]["exitCode"], trailer) == (7, {})


def test_protobufs_other_spelling(http):
    request = {"path": "/tmp", "include_entry": True}
    watcher = http.post("/filesystem.Filesystem/CreateWatcher", json=request).json()["watcherId"]
    removal = http.post("/filesystem.Filesystem/RemoveWatcher", json={"watcher_id": watcher})
    assert removal.json() == {}


TRUE = {"process": {"cmd": "true"}}


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        (envelope(TRUE | {"memoryMB": 1}), {}, 'does not support the option "memoryMB"'),
        (envelope({"process": {"cmd": 1}}), {}, '"/process/cmd"'),
        (envelope({}), {}, "needs a program"),
        (b"", {}, "exactly one message"),
        (envelope(TRUE) * 2, {}, "exactly one message"),
        (envelope(TRUE)[:-1], {}, "cut short"),
        (envelope(TRUE)[:3], {}, "cut short"),
        (envelope(TRUE, flags=1), {}, "no compressed messages"),
        (json.dumps(TRUE), {}, "not in a Connect envelope"),
        (b"\0\xff\xff\xff\xff", {}, "over the limit"),
        (envelope(TRUE), {"Connect-Timeout-Ms": "-1"}, "whole number of milliseconds"),
        (envelope(TRUE), {"Content-Type": "application/connect+proto"}, "application/connect+json"),
        (envelope(TRUE), {"X-Access-Token": "wrong"}, "access token"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_stream_gets_only_an_error(http, body, headers, message):
    [only] = messages(http.post(START, content=body, headers=STREAM | headers))
    assert message in only["error"]["message"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        (STAT, b'{"path": "/", "follow": true}', 'does not support the option "follow"'),
        (STAT, b'{"path": "\xff"}', "not valid JSON"),
        (STAT, b"{", "not valid JSON"),
        ("/process.Process/SendSignal", b'{"signal": 19}', "SIGNAL_SIGKILL or SIGNAL_SIGTERM"),
        ("/process.Process/Update", b"{}", "size is missing"),
    ],
)
def test_a_bad_message_is_refused(http, route, body, message):
    error = http.post(route, content=body, headers=UNARY).json()
    assert (error["code"], message in error["message"]) == ("invalid_argument", True), error


PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\nnew'


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        (PART, FORM, "cut short"),
        (b"--b--\r\n", FORM, "malformed"),
        (b"new", {"Content-Type": "text/plain"}, "multipart/form-data or"),
        (b"not gzip at all", BYTES | {"Content-Encoding": "gzip"}, "malformed"),
        (gzip.compress(b"new")[:-4], BYTES | {"Content-Encoding": "gzip"}, "cut short"),
        (b"new", BYTES | {"Content-Encoding": "br"}, 'not with "br"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_changes_nothing(http, sandbox, body, headers, message):
    path = f"{new_folder(sandbox)}/file"
    sandbox.files.write(path, "as it was")
    response = http.post("/files", params={"path": path}, content=body, headers=headers)
    assert (response.status_code, message in response.json()["message"]) == (400, True)
    assert sandbox.files.read(path) == "as it was"


def test_a_download_is_no_page_and_is_compressed_only_on_request(http, sandbox):
    path = sandbox.files.write(f"{new_folder(sandbox)}/page.html", "<script></script>").path
    for offered, chosen in (("gzip, deflate", None), ("gzip", "gzip")):
        response = http.get("/files", params={"path": path}, headers={"Accept-Encoding": offered})
        assert response.text == "<script></script>"
        assert response.headers.get("Content-Encoding") == chosen
        assert response.headers["Content-Type"] == "application/octet-stream"
        assert response.headers["Content-Security-Policy"].startswith("sandbox")
    refused = http.get("/files", params={"path": path, "offset": 1})
    assert 'does not support the option "offset"' in refused.json()["message"]
