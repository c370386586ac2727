import os
import subprocess

import pytest
from harness import BINARY, DEADLINE, ROOT, Daemon, run
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=DEADLINE * 1000)

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), "--pool", "0") as running:
        yield running


@pytest.fixture(scope="session")
def browser():
    chromium = run(ROOT / "scripts" / "ensure-browser.sh").strip()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, daemon, thread):
    """A tab that fails its test by a console error, a dialog or a request to anywhere else.

    A test that makes requests fail lists parts of the browser's complaints in `page.tolerated`.
    It takes `thread` so as to close before that is deleted.
    """
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(DEADLINE * 1000)
    page = context.new_page()
    page.tolerated, page.requests, faults = [], [], []
    page.on("console", lambda message: faults.append(f"{message.text} {message.location['url']}"))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: page.requests.append(request.url))
    yield page
    cookies = context.cookies()
    context.close()
    assert [fault for fault in faults if not any(part in fault for part in page.tolerated)] == []
    own = (f"{daemon.url}/", f"blob:{daemon.url}/", "data:")
    assert [url for url in page.requests if not url.startswith(own) or daemon.key in url] == []
    assert cookies == []


@pytest.fixture
def open_command(daemon):
    """Runs `kernelboxd open` on a machine with no display."""

    def command(*args, **env):
        env = {"PATH": os.environ["PATH"]} | daemon.env | env
        command = [BINARY, "open", *args]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    return command


@pytest.fixture
def visit(page, open_command):
    """Signs the page in, and shows the thread if one is given."""

    def go(*thread):
        page.goto(open_command("--print", *thread).stdout.strip())
        expect(page.locator("#session-count")).not_to_be_empty()

    return go


@pytest.fixture
def thread(daemon, request):
    """The id of a session that does not exist yet."""
    yield request.node.name
    daemon.client.delete_session(request.node.name)
