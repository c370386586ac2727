import re

from harness import wait_until
from playwright.sync_api import expect


def sessions(page):
    return page.get_by_role("navigation", name="Sessions")


def test_a_link_signs_in_once_and_holds_no_key(page, daemon, open_command):
    done = open_command()
    link = done.stdout.strip()
    assert "could not open a browser" in done.stderr
    assert re.fullmatch(rf"{daemon.url}/#token=[\w.]+", link)
    assert daemon.key not in link

    page.goto(link)
    expect(sessions(page)).to_be_visible()
    assert page.url == f"{daemon.url}/"
    page.reload()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_focused()
    assert daemon.key not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")

    page.tolerated = ["status of 401"]
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("already used")


def test_open_hands_the_link_to_a_browser(page, open_command, tmp_path):
    program = tmp_path / "browser"
    program.write_text('#!/bin/sh\nprintf %s "$1" > "$0.tmp" && mv "$0.tmp" "$0.link"\n')
    program.chmod(0o700)
    assert open_command("not yet/&", BROWSER=str(program)).stdout == ""
    link = program.with_suffix(".link")
    wait_until(link.exists)
    page.goto(link.read_text())
    expect(page.get_by_text("“not yet/&” was deleted, or has not begun")).to_be_visible()
    assert "#token=" in open_command(BROWSER=str(tmp_path / "missing")).stdout


def test_the_form_takes_a_key(page, daemon):
    page.tolerated = ["status of 401"]
    page.goto(daemon.url)
    field = page.get_by_label("API key")
    field.fill("wrong")
    field.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("The daemon does not know this key.")
    field.fill(f" {daemon.key} ")
    field.press("Enter")
    expect(sessions(page)).to_be_visible()

    page.evaluate("sessionStorage.setItem('kernelboxd.key', 'revoked')")
    expect(page.get_by_role("alert")).to_have_text("The daemon no longer accepts that key.")
