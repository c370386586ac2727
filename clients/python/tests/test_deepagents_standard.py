"""LangChain's own suite for sandbox backends, against the real daemon."""

import subprocess
from pathlib import Path

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests

from kernelboxd.deepagents import KernelBoxSandbox

# These expect what BaseSandbox no longer does: relative paths from glob, and no overwriting.
STALE = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
]


class TestKernelBoxSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, shared_daemon):
        with KernelBoxSandbox.create(client=shared_daemon.client) as sandbox:
            yield sandbox

    @pytest.fixture(autouse=True)
    def _expect_stale_tests_to_fail(self, request):
        if request.node.name in STALE:
            reason = "fails on a reference backend too"
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )


class ReferenceSandbox(BaseSandbox):
    """The least that BaseSandbox needs, on this machine's shell and with no kernelboxd."""

    id = "reference"

    def execute(self, command, *, timeout=None):
        done = subprocess.run(
            ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        return ExecuteResponse(done.stdout, done.returncode)

    def upload_files(self, files):
        for path, content in files:
            Path(path).write_bytes(content)
        return [FileUploadResponse(path) for path, _ in files]

    def download_files(self, paths):
        raise NotImplementedError


def run_on_reference(test, directory):
    getattr(TestKernelBoxSandbox(), test)(ReferenceSandbox(), str(directory))


@pytest.mark.parametrize("test", STALE)
def test_a_stale_test_fails_on_the_reference_too(test, tmp_path):
    with pytest.raises(AssertionError):
        run_on_reference(test, tmp_path)


@pytest.mark.parametrize("test", ["test_write_new_file", "test_glob_no_matches"])
def test_the_reference_passes_their_neighbours(test, tmp_path):
    run_on_reference(test, tmp_path)
