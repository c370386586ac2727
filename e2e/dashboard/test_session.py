import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
from harness import DEADLINE, held_cell, release
from playwright.sync_api import expect

from kernelboxd import SessionOptions

# Reads that are under way when a session ends are answered so.
SESSION_ENDED = ["status of 404", "status of 409"]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def run_in_page(page, code):
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_enabled()
    page.get_by_label("Code", exact=True).fill(code)
    page.keyboard.press("Shift+Enter")


def watch_toasts(page):
    """Gives a function that waits for the first toast's text, which is shown only briefly."""
    watch = page.locator("#toasts").evaluate_handle("""toasts => ({
        text: new Promise((resolve) => new MutationObserver(
            () => resolve(toasts.querySelector("p")?.textContent)
        ).observe(toasts, { childList: true }))
    })""")
    return lambda: watch.evaluate("watch => watch.text")


def status(page):
    return page.locator("#session-status")


def test_follows_an_agent_as_it_works(page, visit, daemon, thread):
    visit()
    daemon.client.ensure_session(thread)
    row = page.get_by_role("link", name=thread)
    expect(row).to_contain_text(re.compile(r"\d MiB"))
    with page.expect_response(re.compile("/output$")):
        row.click()
    expect(page.get_by_text("No cells yet.")).to_be_visible()

    plot = "import matplotlib.pyplot as plt; plt.plot([1, 4, 9]); plt.show()\n"
    redraw = "print('\\x1b[31m1%\\r99%\\x1b[0m')\n"
    outputs = page.locator(".outputs")
    with ThreadPoolExecutor() as agent:
        agent.submit(daemon.client.execute, thread, plot + redraw + held_cell("live"))
        expect(outputs.locator(".stdout")).to_have_text("99%\nwaiting")
        expect(outputs.locator("img")).to_have_js_property("complete", True)
        expect(status(page)).to_have_text("Busy")
        release(daemon, thread, "live")
    expect(outputs.locator(".result")).to_have_text("1")
    expect(status(page)).to_have_text("Idle")

    for number in range(2, 26):
        daemon.client.execute(thread, f"{number}")
    expect(page.get_by_text("Cell 25")).to_be_in_viewport()
    page.reload()
    expect(page.locator(".cell")).to_have_count(20)
    press(page, "Show earlier cells")
    expect(page.locator(".cell")).to_have_count(25)
    assert outputs.locator("img").evaluate("image => image.decode().then(() => image.width)") > 300


def test_keeps_following_when_output_shrinks_and_then_grows(page, visit, daemon, thread):
    daemon.client.execute(thread, "6 * 7")
    visit(thread)
    expect(page.locator(".result")).to_have_text("42")
    distance_from_end = page.locator("#transcript").evaluate("""async (scroller) => {
        const frame = () => new Promise((r) => requestAnimationFrame(() => setTimeout(r)));
        const output = scroller.firstElementChild.appendChild(document.createElement("div"));
        for (const height of [3000, 3000, 2000, 4000, 4000]) {
            output.style.height = `${height}px`;
            await frame();
        }
        return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    }""")
    assert distance_from_end < 8


def test_takes_over_from_the_agent(page, visit, daemon, thread):
    daemon.client.execute(thread, "x = 41")
    with page.expect_response(re.compile("/output$")):
        visit(thread)
    run_in_page(page, "x + 1")
    expect(page.locator(".result")).to_have_text("42")
    run_in_page(page, "import time; print('asleep', flush=True); time.sleep(600)")
    expect(page.locator(".stdout")).to_have_text("asleep")
    press(page, "Interrupt")
    expect(page.locator(".cell").last).to_contain_text("Interrupted")

    with page.expect_download() as download:
        press(page, "Download notebook")
    assert download.value.suggested_filename == f"{thread}.ipynb"
    assert "x = 41" in str(json.loads(download.value.path().read_text())["cells"])

    first_toast = watch_toasts(page)
    press(page, "Restart")
    press(page, "Restart")
    assert first_toast() == "The kernel was restarted."
    run_in_page(page, "x")
    expect(page.locator(".failure").last).to_contain_text("NameError")
    run_in_page(page, "import os; os._exit(1)")
    expect(page.locator(".failure").last).to_contain_text("KernelDied")
    assert daemon.client.execute(thread, "1").text.startswith("NOTICE:")

    page.tolerated = SESSION_ENDED
    press(page, "Delete session")
    press(page, "Cancel")
    daemon.client.get_session(thread)
    press(page, "Delete session")
    press(page, "Delete")
    expect(page.get_by_role("link", name=thread)).to_have_count(0)
    assert thread not in [session.id for session in daemon.client.list_sessions()]


def test_files(page, visit, daemon, thread):
    data = bytes(range(256))
    daemon.client.upload(thread, "in & out/old", b"old")
    visit(thread)
    page.get_by_role("tab", name="Files").click()
    press(page, "in & out")

    def upload(name):
        with page.expect_file_chooser() as chooser:
            press(page, "Upload")
        chooser.value.set_files({"name": name, "mimeType": "text/plain", "buffer": data})

    upload("old")
    press(page, "Cancel")
    upload("né+w")
    with page.expect_download() as download:
        press(page, "Download né+w")
    assert download.value.path().read_bytes() == data
    assert daemon.client.download(thread, "in & out/né+w") == data
    assert daemon.client.download(thread, "in & out/old") == b"old"

    page.tolerated = ["status of 404"]
    daemon.client.delete_file(thread, "in & out", recursive=True)
    press(page, "Refresh")
    expect(page.locator("#files-note")).to_contain_text("/workspace/in & out")
    press(page, "workspace")
    expect(page.get_by_text("This directory is empty.")).to_be_visible()


def test_looking_neither_renews_nor_wakes(page, visit, daemon, thread):
    page.tolerated = SESSION_ENDED
    daemon.client.execute(thread, "6 * 7")
    last_used = daemon.client.get_session(thread).last_used_at
    visit(thread)
    expect(page.locator(".result")).to_have_text("42")
    expect(page.get_by_role("link", name=thread)).to_contain_text("MiB")
    assert daemon.client.get_session(thread).last_used_at == last_used

    daemon.client.ensure_session(thread, options=SessionOptions(idle_ttl=1))
    expect(status(page)).to_have_text("Hibernated")
    asleep = daemon.client.get_session(thread)
    with page.expect_response(re.compile("/output$")):
        page.reload()
    expect(page.locator(".result")).to_have_text("42")
    assert daemon.client.get_session(thread) == asleep
    assert [url for url in page.requests if "/directory" in url] == []


def test_works_from_the_keyboard_in_a_narrow_window(page, visit, thread):
    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if control.evaluate("control => control.matches(':focus-visible')"):
                return
        raise AssertionError(f"Tab never reached {control}")

    page.set_viewport_size({"width": 360, "height": 700})
    visit()
    tab_to(page.get_by_role("button", name="New session"))
    page.keyboard.press("Enter")
    page.keyboard.type(f"{thread}\n")
    expect(page.get_by_role("heading", name=thread)).to_be_focused()
    tab_to(page.get_by_label("Code", exact=True))
    page.keyboard.type("print('wide ' * 99)")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".stdout")).to_contain_text("wide wide")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    tab_to(page.get_by_role("tab", name="Transcript"))
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.get_by_text("This directory is empty.")).to_be_visible()
    tab_to(page.get_by_role("link", name="All sessions"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name=thread)).to_be_visible()


def test_says_when_the_daemon_is_away_and_carries_on(page, visit, daemon, thread):
    page.tolerated = ["net::ERR_"]
    daemon.client.execute(thread, "x = 42", idempotency_key="saved before it runs")
    visit(thread)
    daemon.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("The daemon is not answering.")
        run_in_page(page, "x")
        expect(page.locator(".toast")).to_be_visible()
        expect(page.get_by_label("Code", exact=True)).to_have_value("x")
    finally:
        daemon.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    press(page, "Run")
    expect(page.locator(".result")).to_have_text("42")


def test_shows_what_a_restore_undid_and_a_fork_lacks(page, visit, daemon, thread):
    def post(route, **body):
        url = f"{daemon.url}/v1/sessions/{thread}/{route}"
        headers = {"Authorization": f"Bearer {daemon.key}"}
        response = httpx.post(url, json=body, headers=headers, timeout=DEADLINE, trust_env=False)
        return response.raise_for_status().json()

    checkpoint = post("execute", code="x = 1", checkpoint=True)["checkpoint"]["id"]
    post("execute", code="x = 2")
    visit(thread)
    expect(page.locator(".cell")).to_have_count(2)
    post("restore", checkpoint=checkpoint)
    expect(page.locator(".cell", has_text="Undone").locator(".source")).to_have_text("x = 2")

    page.tolerated = ["status of 404", "/usage"]  # the restore cuts off a measurement under way
    post("fork", to="a fork")
    page.get_by_role("link", name="a fork").click()
    expect(page.get_by_text("Earlier cells are not in this session's history.")).to_be_visible()
    page.get_by_role("tab", name="Files").click()
    expect(page.get_by_text("Refresh wakes it")).to_be_visible()
    assert daemon.client.get_session("a fork").status == "hibernated"
