import pytest
from gateway import jupyter
from harness import DEADLINE, ROOT, run, wait_until
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=DEADLINE * 1000)

QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
QUIET_LAB = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def page(tmp_path):
    chromium = run(ROOT / "scripts" / "ensure-browser.sh").strip()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(DEADLINE * 1000)
        yield page
        page.screenshot(path=tmp_path / "last.png")


def run_cell(page, code):
    """Runs the last cell, which makes a new one, and returns its output area."""
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    count = cells.count()
    cell = cells.nth(count - 1)
    cell.locator(".cm-content").fill(code)
    page.keyboard.press("Shift+Enter")
    expect(cells).to_have_count(count + 1)
    return cell.locator(".jp-OutputArea")


def test_jupyterlab_shares_a_thread_with_its_agent(daemon, thread, page, tmp_path):
    agent = daemon.client
    assert agent.execute(thread, "from_agent = 6 * 7").status == "ok"
    idle = page.locator("#jp-main-statusbar").get_by_text(f"{thread} | Idle")
    dialog = page.locator(".jp-Dialog")

    with jupyter("jupyterlab", daemon, tmp_path, *QUIET_LAB) as server:
        page.goto(f"{server.base_url}lab?token={server.token}")
        page.locator('.jp-LauncherCard[data-category="Notebook"]', has_text=thread).click()
        expect(idle).to_be_visible()
        expect(run_cell(page, "from_notebook = 'hello'; from_agent")).to_contain_text("42")
        assert agent.execute(thread, "from_notebook").result == "'hello'"

        # A crash shows in its cell, and the notebook goes on with the next kernel.
        expect(run_cell(page, "import os; os._exit(3)")).to_contain_text("exit code 3")
        dialog.get_by_role("button", name="Ok").click()
        expect(idle).to_be_visible()
        expect(run_cell(page, "'again'.upper()")).to_contain_text("AGAIN")

        # A restart that the user asks for is not shown as a crash.
        generation = agent.get_session(thread).generation
        page.locator(".lm-MenuBar-item", has_text="Kernel").click()
        page.locator(".lm-Menu-item", has_text="Restart Kernel…").click()
        dialog.locator(".jp-mod-accept").click()
        wait_until(lambda: agent.get_session(thread).generation > generation)
        expect(idle).to_be_visible()
        expect(run_cell(page, "kept = 7 * 8; kept")).to_contain_text("56")

        # The notebook leaves a hibernated session asleep, until a cell wakes it.
        agent.hibernate(thread)
        dialog.get_by_role("button", name="Ok").click()
        expect(idle).to_be_visible()
        assert agent.get_session(thread).status == "hibernated"
        expect(run_cell(page, "kept += 1; kept")).to_contain_text("57")

    assert agent.execute(thread, "kept").result == "57"
