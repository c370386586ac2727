"""Installed outside the checkout, the daemon and the package run the analyst example."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, Daemon, run

UV = Path(sys.executable).with_name("uv")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of this tree as it is now, less what .gitignore names."""
    path = tmp_path_factory.mktemp("repository")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, "init", path)
    run(*git, f"--git-dir={path / '.git'}", "--work-tree=.", "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=snapshot", cwd=path)
    return path


@pytest.fixture
def clone(repository, tmp_path):
    run("git", "clone", repository.as_uri(), tmp_path / "clone")
    return tmp_path / "clone"


def run_the_example(home, clone, binary, requirement):
    example = shutil.copy(clone / "examples" / "data_analyst.py", home)
    shutil.rmtree(clone)  # nothing installed may lean on the source
    python = home / "venv" / "bin" / "python"
    run(UV, "venv", "--python", sys.executable, home / "venv")
    pins = ["--constraint", ROOT / "requirements-dev.txt"]
    run(UV, "pip", "install", "--python", python, *pins, requirement, "langgraph", cwd=home)
    assert list(home.glob("venv/lib/*/site-packages/kernelboxd/py.typed"))

    with Daemon(home, "--pool", "0", binary=binary) as daemon:
        transcript = run(python, example, cwd=home, env=os.environ | daemon.env)
    assert "177.08 on 2021-12-01" in transcript
    assert transcript.count("[image/png attached]") == 2


def test_from_make_dist(clone, tmp_path):
    (clone / ".cache").mkdir()
    (clone / ".cache" / "venv").symlink_to(sys.prefix)  # borrowed, so make must leave it alone
    platform = "/".join(run("go", "env", "GOHOSTOS", "GOHOSTARCH").split())
    run("make", "--assume-old=venv", "dist", f"PLATFORMS={platform}", cwd=clone)
    dist = (clone / "dist").rename(tmp_path / "dist")
    (archive,) = dist.glob("kernelboxd_*.tar.gz")
    (wheel,) = dist.glob("*.whl")
    (for_npm,) = dist.glob("*.tgz")
    assert "package/dist/index.js" in run("tar", "-tzf", for_npm).split()
    run("tar", "-xzf", archive, cwd=tmp_path)
    (binary,) = tmp_path.glob("kernelboxd_*/kernelboxd")
    run_the_example(tmp_path, clone, binary, f"{wheel}[langchain]")


def test_from_a_git_url(repository, clone, tmp_path):
    run("make", "build", cwd=clone)
    binary = (clone / "bin").rename(tmp_path / "bin") / "kernelboxd"
    requirement = f"kernelboxd[langchain] @ git+{repository.as_uri()}#subdirectory=clients/python"
    run_the_example(tmp_path, clone, binary, requirement)
