"""ipykernel, subclassed to be quick, to stop cleanly and to lose no output.

It leans on the internals of the pinned ipykernel. It helps honest code and is no security
boundary: a cell runs in this process and can undo any of it.
"""

import gc
import importlib
import sys


def main() -> None:
    """Runs the kernel named on the command line until it is shut down."""
    # Start-up makes no garbage worth finding, and frozen objects cost later collections nothing.
    gc.disable()
    _import_ipykernel_without_debugpy()
    from .app import App

    app = App.instance()
    app.initialize()
    gc.freeze()
    gc.enable()
    app.start()


def _import_ipykernel_without_debugpy() -> None:
    """debugpy is a third of a stock start-up. Not finding it, ipykernel offers no debugger."""
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("ipykernel.debugger")
    finally:
        del sys.modules["debugpy"]
