"""What the tests of the E2B SDKs share."""


def variables(url, key):
    assert url.startswith("http://127.0.0.1:")
    return {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": f"e2b_{key}"}
