"""Makes what a cell installs importable, without letting it near the kernel's own start-up."""

import contextlib
import importlib
import os
import site
import sys

_PANDAS_OPTIONS = {"display.width": (80, 1000), "display.max_columns": (20, 100)}  # stock, ours


class Packages:
    def __init__(self) -> None:
        self._user_site = site.getusersitepackages()
        self._modified: int | None = None
        self._pth_files: set[tuple[str, int]] = set()
        self._pandas_is_set = False

    def open_path(self) -> None:
        """Puts the working directory and the user site after the standard library."""
        launcher = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
        sys.path[:] = [p for p in sys.path if p not in ("", launcher, self._user_site)]
        installed = (i for i, p in enumerate(sys.path) if p.endswith("-packages"))
        at = next(installed, len(sys.path))
        sys.path[at:at] = ["", self._user_site]
        site.ENABLE_USER_SITE = True
        with contextlib.suppress(OSError):  # Python remembers a missing directory as empty
            os.makedirs(self._user_site, exist_ok=True)
        # New packages often need a newer one than the kernel has imported.
        sys.modules.pop("typing_extensions", None)

    def refresh(self, will_import: bool) -> None:
        """Notices new modules. It may run a package's .pth file, so it is user code."""
        try:
            modified = os.stat(self._user_site).st_mtime_ns
        except OSError:
            modified = None
        changed, self._modified = modified != self._modified, modified
        if changed or will_import:
            importlib.invalidate_caches()
        if changed:
            with contextlib.suppress(OSError):
                self._read_pth_files()

    def widen_pandas(self) -> None:
        """Once pandas is imported, stops it from fitting frames to an 80-column terminal."""
        if self._pandas_is_set or "pandas" not in sys.modules:
            return
        with contextlib.suppress(Exception):  # half imported, or a user's module of that name
            pandas = sys.modules["pandas"]
            for option, (stock, ours) in _PANDAS_OPTIONS.items():
                if pandas.get_option(option) == stock:
                    pandas.set_option(option, ours)
            self._pandas_is_set = True

    def _read_pth_files(self) -> None:
        for name in sorted(os.listdir(self._user_site)):
            if not name.endswith(".pth"):
                continue
            version = (name, os.stat(os.path.join(self._user_site, name)).st_mtime_ns)
            if version not in self._pth_files:
                self._pth_files.add(version)
                with contextlib.suppress(SystemExit, ValueError):
                    site.addpackage(self._user_site, name, None)
