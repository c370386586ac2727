"""Runs the same probes in a kernel that was never restored, and in ones that were."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import Kernel
from state_corpus import KINDS, PRELUDE
from state_harness import load, ok, save

DOC = Path(__file__).resolve().parents[3] / "docs" / "saved-state.md"
FAILS_TO_LOAD = """
class Doomed:
    def __reduce__(self): return int, ("no number",)
doomed = [first, df, rex, Doomed()]
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """`salvaged` took the slow way past a failure. `restored` loaded what that one then saved."""
    root = tmp_path_factory.mktemp("corpus")
    original, salvaged, restored = (Kernel(root) for _ in range(3))
    try:
        for code in (PRELUDE, *(kind.setup for kind in KINDS), FAILS_TO_LOAD):
            ok(original, code)
        saved = save(original)
        again = save(original)
        missing = load(salvaged, saved.part)
        resaved = save(salvaged)
        missing_later = resaved.skipped | load(restored, resaved.part)
        yield SimpleNamespace(**locals())
        assert original.log.read_text() == ""
    finally:
        for kernel in (original, salvaged, restored):
            kernel.close()


@pytest.mark.parametrize("kind", [k for k in KINDS if not k.lost], ids=lambda kind: kind.title)
def test_behaves_as_if_never_restored(kernels, kind):
    wanted = kernels.original.run(kind.probe)
    assert (wanted.error, bool(wanted.stdout)) == ((None, None), True)
    for kernel in (kernels.salvaged, kernels.restored):
        got = kernel.run(kind.probe)
        assert (got.error, got.stdout) == (wanted.error, wanted.stdout)


@pytest.mark.parametrize("kind", [k for k in KINDS if k.lost], ids=lambda kind: kind.title)
def test_is_named_and_absent(kernels, kind):
    for name in kind.lost:
        assert kernels.saved.skipped[name]
        assert ok(kernels.restored, f"{name!r} in globals()") == "False"


def test_nothing_else_is_lost(kernels):
    expected = {name for kind in KINDS for name in kind.lost}
    assert {n: why for n, why in kernels.saved.skipped.items() if n not in expected} == {}
    assert list(kernels.missing) == ["doomed"], kernels.missing
    assert kernels.missing_later == {}


def test_an_unchanged_namespace_gives_the_same_bytes(kernels):
    assert kernels.saved.part == kernels.again.part


def test_the_docs_list_the_corpus():
    rows = [line.strip("| ").split(" | ") for line in DOC.read_text().splitlines()]
    listed = [tuple(row) for row in rows if row[-1] in ("kept", "named")]
    assert listed == [(kind.title, "named" if kind.lost else "kept") for kind in KINDS]
    assert len(KINDS) >= 40
