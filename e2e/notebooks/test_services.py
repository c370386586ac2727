import os
from pathlib import Path

import pytest
from harness import ROOT, run

HERE = Path(__file__).parent


@pytest.mark.parametrize("protocol", ["v1.kernel.websocket.jupyter.org", ""], ids=["v1", "json"])
def test_jupyterlab_services_talks_to_the_daemon(daemon, thread, protocol):
    run(ROOT / "scripts" / "ensure-node-modules.sh", HERE)
    assert daemon.client.execute(thread, "from_agent = 42").status == "ok"
    run("node", HERE / "services.js", thread, protocol, env=os.environ | daemon.env)
    assert daemon.client.execute(thread, "after_restart").result == "'kept'"
