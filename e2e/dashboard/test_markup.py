"""What a caller or a cell wrote stays text."""

import httpx
from harness import DEADLINE
from playwright.sync_api import expect

from kernelboxd import SessionOptions

MARKUP = '"><img src=planted onerror=alert(1)><b id=planted>'
CELL = """
import sys
print(markup); print(markup, file=sys.stderr)
open(markup + '.html', 'w').write('<script>alert(1)</script>')
open('gnp.\\u202eexe', 'w').close()
display({'text/html': markup + '<script>alert(1)</script><link rel=stylesheet href=planted>'}, raw=True)
display({'text/markdown': '[a link](javascript:alert(1))'}, raw=True)
display({'application/javascript': 'alert(1)'}, raw=True)
display({'image/svg+xml': '''<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30"
    onload="alert(1)"><script>alert(1)</script><image href="/planted"/></svg>''',
    'text/plain': markup}, raw=True)
display({'image/png': 'bm90IGEgcG5n'}, raw=True)
raise type(markup, (Exception,), {})(markup)
"""  # noqa: E501


def test_markup_is_never_part_of_the_page(page, visit, daemon):
    thread = f"a/../#?%2F {MARKUP}"
    daemon.client.ensure_session(thread, options=SessionOptions(labels={"<i>": MARKUP}))
    visit(thread)
    daemon.client.execute(thread, f"markup = {MARKUP!r}{CELL}")

    cell = page.locator(".cell")
    expect(cell.locator(".failure")).to_contain_text(f"{MARKUP}: {MARKUP}")
    for part in (".source", ".stdout", ".stderr", ".changed"):
        expect(cell.locator(part)).to_contain_text(MARKUP)
    expect(cell).to_contain_text("text/html, shown as text" + MARKUP)
    expect(cell).to_contain_text("An image that is damaged.")
    expect(cell.get_by_alt_text(MARKUP)).to_have_js_property("naturalWidth", 40)
    expect(page.get_by_role("link", name=thread)).to_be_visible()
    expect(page.get_by_role("definition").last).to_have_text(MARKUP)

    page.get_by_role("tab", name="Files").click()
    files = page.get_by_role("table")
    expect(files).to_contain_text("gnp.\\u202eexe")
    with page.expect_download() as download:
        files.get_by_role("button", name=f"{MARKUP}.html").click()
    assert download.value.path().read_text() == "<script>alert(1)</script>"

    page.get_by_role("button", name="Delete session").click()
    expect(page.get_by_role("dialog")).to_contain_text(thread)
    assert page.locator("#planted, i, iframe, body script, body link, main a[href^=j]").count() == 0
    assert [url for url in page.requests if url.endswith("/planted")] == []


def test_the_policy_would_stop_markup_that_got_through(page, visit, daemon):
    response = httpx.get(daemon.url, timeout=DEADLINE, trust_env=False)
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    page.tolerated = ["TrustedHTML"]
    visit()
    refusal = page.evaluate(
        "() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }"
    )
    assert refusal == "TypeError"
