import pytest
from harness import Kernel


@pytest.fixture(scope="session")
def spare_kernels():
    kernels = []
    yield kernels
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def kernel(request, spare_kernels, tmp_path_factory):
    """A kernel that is handed on until a test fails. It must log no fault of its own."""
    kernel = spare_kernels.pop() if spare_kernels else Kernel(tmp_path_factory.mktemp("kernel"))
    kernel.run("import asyncio, os, signal, subprocess, sys, threading, time")
    failures = request.session.testsfailed
    yield kernel
    log = kernel.log.read_text()
    if log or request.session.testsfailed > failures:
        kernel.close()
    else:
        spare_kernels.append(kernel)
    assert log == ""


@pytest.fixture
def fresh(tmp_path):
    """A kernel of the test's own, to inspect or to kill."""
    kernel = Kernel(tmp_path)
    yield kernel
    kernel.close()


@pytest.fixture
def second(tmp_path):
    """Another kernel, with the files of `fresh`."""
    kernel = Kernel(tmp_path)
    yield kernel
    kernel.close()
