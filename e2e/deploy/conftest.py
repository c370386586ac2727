import pytest
from harness import ROOT, run


@pytest.fixture(scope="session")
def tools():
    """The folder of helm and docker-compose."""
    run(ROOT / "scripts" / "ensure-kubernetes.sh")
    return ROOT / ".cache" / "kubernetes" / "bin"
