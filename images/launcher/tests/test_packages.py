import sys
import zipfile

from harness import Kernel

USER_SITE = f".local/lib/python3.{sys.version_info.minor}/site-packages"


def test_an_installed_wheel_imports_at_once(kernel):
    with zipfile.ZipFile(kernel.workspace / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "value = 5")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    assert kernel.run("import tiny").error[0] == "ModuleNotFoundError"
    # A virtual environment refuses --user, so the test names the same place.
    cell = kernel.run(f"%pip install --no-index --target ~/{USER_SITE} tiny-1-py3-none-any.whl")
    assert "Successfully installed" in cell.stdout, cell.stderr
    assert "restart" not in cell.stdout
    assert kernel.run("import tiny; tiny.value").result == "5"


def test_an_editable_install_imports_at_once(kernel, tmp_path):
    (tmp_path / "edited.py").write_text("value = 6")
    (kernel.home / USER_SITE / "edited.pth").write_text(str(tmp_path))
    assert kernel.run("import edited; edited.value").result == "6"


def test_the_users_files_cannot_stop_start_up(tmp_path):
    site = f"home/{USER_SITE}"
    for name in (
        "workspace/random.py",
        "workspace/ipython_config.py",
        "home/.ipython/profile_default/startup/first.py",
        f"{site}/zmq.py",
        f"{site}/usercustomize.py",
        f"{site}/pytest.py",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("import os; os._exit(1)")
    (tmp_path / site / "broken.pth").write_text("import sys; sys.exit(1)")
    kernel = Kernel(tmp_path)
    try:
        assert kernel.run("import random; random.randint(1, 1)").result == "1"
        found = kernel.run("import importlib.util as u; u.find_spec('pytest').origin")
        assert found.result == repr(str(tmp_path / site / "pytest.py"))
    finally:
        kernel.close()
