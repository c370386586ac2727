"""Where the daemon is, how to get there, and the key to show it."""

import ipaddress
import os
import urllib.request
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import httpx

DEFAULT_URL = "http://127.0.0.1:8080"


@dataclass(eq=False, repr=False)
class Endpoint:
    """One daemon address, shared by all of the process's clients."""

    url: str
    tls: bool
    local: bool
    proxy: str | None
    reached: bool = False  # a daemon that has answered is worth waiting for


@lru_cache(maxsize=256)
def endpoint_at(url: str) -> Endpoint:
    parsed = _parse(url)
    local = _is_this_machine(parsed.host)
    return Endpoint(
        url.rstrip("/"), parsed.scheme == "https", local, None if local else _proxy_for(parsed)
    )


def _parse(url: str) -> httpx.URL:
    # The URL is not quoted back, as it may hold a password.
    problem = f"The daemon's URL must look like {DEFAULT_URL}, with no user, query or fragment."
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise ValueError(problem) from None
    if (
        parsed.scheme not in ("http", "https")
        or not parsed.host
        or parsed.userinfo
        or "?" in url
        or "#" in url
    ):
        raise ValueError(problem)
    return parsed


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class Target:
    """An endpoint with one client's key and patience."""

    def __init__(self, url: str | None, api_key: str | None, retry_for: float) -> None:
        self.endpoint = endpoint_at(url or os.environ.get("KERNELBOX_URL") or DEFAULT_URL)
        self.retry_for = retry_for
        self._key = (api_key or os.environ.get("KERNELBOX_API_KEY") or "").strip()
        if not (
            self._key.isascii() and self._key.isprintable()
        ):  # httpx would quote it in its error
            raise ValueError("The API key must be printable ASCII.")

    def authorization(self) -> dict[str, str]:
        # The file appears when the daemon first starts, which may be after the client is made.
        # It is this machine's secret, so no other host is shown it.
        if not self._key and self.endpoint.local:
            self._key = _generated_key()
        return {"Authorization": f"Bearer {self._key}"} if self._key else {}


def _generated_key() -> str:
    try:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        data_dir = os.environ.get("KERNELBOX_DATA_DIR") or Path(state, "kernelboxd")
        return Path(data_dir, "api-key").read_text(encoding="ascii").strip()
    except (OSError, RuntimeError, ValueError):
        return ""  # the daemon's 401 says how to give a key
