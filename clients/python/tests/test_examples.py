"""The programs in examples/, run as a user runs them."""

import os
import subprocess
import sys

import matplotlib.image
import openpyxl
import pytest
from harness import ROOT, Daemon, Forwarder, answer, run, serving

ANALYST = ROOT / "examples" / "data_analyst.py"
SPREADSHEET = ROOT / "examples" / "spreadsheet_report.py"
TIME_TRAVEL = ROOT / "examples" / "time_travel.py"


def failure_of(*command, **env):
    done = subprocess.run(
        [sys.executable, *command], capture_output=True, text=True, env=os.environ | env
    )
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_the_analyst(daemon):
    before = {session.id for session in daemon.client.list_sessions()}
    _, stocks, msft = run(sys.executable, ANALYST).split("=== Conversation: ")
    for text in ("| (524, 10)", "ERROR: KeyError: 'Apple'", "| 177.08 on 2021-12-01"):
        assert text in stocks
    for text in ("| (65, 7)", "ERROR: AttributeError", "| 'Wednesday'"):
        assert text in msft
    for transcript in (stocks, msft):
        assert transcript.count("user |") == 3
        assert "[image/png attached]" in transcript
        assert "| False" in transcript
    assert {session.id for session in daemon.client.list_sessions()} == before


def test_the_analyst_with_a_remote_engine(tmp_path, monkeypatch):
    engine = run("docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}").strip()
    with serving(Forwarder(engine)) as forwarder:
        monkeypatch.setenv("DOCKER_HOST", forwarder.url.replace("http:", "tcp:"))
        with Daemon(tmp_path, "--pool", "0") as remote:
            transcript = run(sys.executable, ANALYST, env=os.environ | remote.env)
            assert forwarder.connections
    assert "177.08 on 2021-12-01" in transcript
    assert transcript.count("[image/png attached]") == 2


def test_the_analyst_fails_if_its_conversations_share_a_sandbox(session, tmp_path):
    shared = ANALYST.read_text().replace("(images=True)", f"({session!r}, images=True)")
    (tmp_path / "shared.py").write_text(shared)
    assert "Expected 'False'" in failure_of(tmp_path / "shared.py")


def test_the_analyst_takes_a_provider_s_model(daemon, stub):
    message = {"id": "m", "type": "message", "role": "assistant", "model": "any"}
    message["content"] = [{"type": "text", "text": "From the provider."}]
    message["usage"] = {"input_tokens": 1, "output_tokens": 1}
    stub.script = [answer(message, Content_Type="application/json")]
    env = os.environ | {"ANTHROPIC_API_URL": stub.url, "ANTHROPIC_API_KEY": "none"}
    transcript = run(sys.executable, ANALYST, "--model", "anthropic:any", env=env)
    assert transcript.count("model | From the provider.") == 6
    assert b"python_repl_stateful" in stub.requests[0].body


def test_the_analyst_says_how_to_start_the_daemon(dead_url):
    assert "`kernelboxd serve`" in failure_of(ANALYST, KERNELBOX_URL=dead_url)


def test_time_travel(daemon):
    transcript = run(sys.executable, TIME_TRAVEL)
    assert transcript.count("240 ['listed', 'doubled', 'taxed']") == 2
    assert transcript.count("75 ['listed', 'reduced']") == 2


def test_time_travel_fails_without_its_option(daemon, tmp_path):
    (tmp_path / "off.py").write_text(TIME_TRAVEL.read_text().replace("time_travel=True", ""))
    assert 'Expected "75 ' in failure_of(tmp_path / "off.py")


@pytest.fixture
def openpyxl_on_the_index(package_index, tmp_path):
    requirement = f"openpyxl=={openpyxl.__version__}"
    run(sys.executable, "-m", "pip", "download", "--only-binary=:all:", "-d", tmp_path, requirement)
    for wheel in tmp_path.glob("*.whl"):
        project = package_index.root / "simple" / wheel.name.split("-")[0].replace("_", "-")
        project.mkdir(parents=True)
        wheel.rename(project / wheel.name)


@pytest.mark.usefixtures("openpyxl_on_the_index")
def test_the_spreadsheet_report(daemon, session, tmp_path):
    assert daemon.client.execute(session, "import openpyxl").error.name == "ModuleNotFoundError"
    book = openpyxl.Workbook()
    for row in [("city", "units", "note"), ("Zürich", 3, "a"), ("Oslo", 5, "b"), ("Zürich", 4, "")]:
        book.active.append(row)
    book.save(tmp_path / "sales.xlsx")

    run(sys.executable, SPREADSHEET, tmp_path / "sales.xlsx", "--out", tmp_path)

    assert (tmp_path / "totals.csv").read_text("utf-8") == "city,units\nOslo,5\nZürich,7\n"
    chart = matplotlib.image.imread(tmp_path / "chart.png")
    blue_per_row = (chart[..., 2] - chart[..., 0] > 0.4).sum(axis=1)
    half = len(blue_per_row) // 2
    zurich, oslo = blue_per_row[:half].max(), blue_per_row[half:].max()
    assert oslo / zurich == pytest.approx(5 / 7, abs=0.02)
