"""The processes of a save.

The kernel's child only starts a supervisor and exits, so a cell's os.wait() never meets either.
The supervisor holds the snapshot and runs none of the user's code. It forks a worker to pickle,
and another, without the variable to blame, whenever one hangs or dies.
"""

import contextlib
import ctypes
import faulthandler
import fcntl
import gc
import mmap
import os
import posix
import random
import select
import signal
import socket
import stat
import time
from collections.abc import Callable
from typing import Any

from . import state_format, state_save
from .state_format import Reasons
from .state_requests import Baseline

_REAP_SECONDS = 10.0
_WATCH_MS = 50
_PR_SET_PDEATHSIG = 1
_STEP, _BEATS = range(2)  # the words that a worker shares with its supervisor
_STARTING, _SENDING = -1, -2  # steps that are no variable's

_libc = ctypes.CDLL(None)


def start(connection: socket.socket, shell: Any, baseline: Baseline, seconds: float) -> int:
    """Returns a pid for reap."""
    deadline = time.monotonic() + seconds
    random_state = random.getstate()  # every fork seeds it anew

    def supervise() -> None:
        _die_at(deadline + 1)
        snapshot = state_save.Snapshot(shell, baseline, random_state)
        _Supervisor(connection, snapshot, deadline, seconds * state_format.PATIENCE).run()

    def detach() -> None:
        _isolate(connection)
        _fork(supervise, connection)

    # In a child, the collector would run finalizers that delete the user's temporary files.
    collecting = gc.isenabled()
    gc.disable()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _OUTSIDE_SIGNALS)
    try:
        return _fork(detach, connection)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if collecting:
            gc.enable()


_OUTSIDE_SIGNALS = signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT}


def reap(pid: int) -> None:
    deadline = time.monotonic() + _REAP_SECONDS
    with contextlib.suppress(ChildProcessError):  # a thread's wait, or an ignored SIGCHLD
        while not os.waitpid(pid, os.WNOHANG)[0]:
            if time.monotonic() > deadline:  # a library's fork handler is stuck
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.0002)


def _fork(work: Callable[[], None], connection: socket.socket) -> int:
    """Runs work in a child, which ends with no atexit handler, flush or finalizer."""
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException as error:
        state_format.finish(connection, {"error": state_format.reason(error)})
    finally:
        posix._exit(0)


def _die_at(deadline: float) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.monotonic(), 0.001))


def _isolate(connection: socket.socket) -> None:
    """Cuts this process off from all that it shares with the kernel."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as score:
        score.write(b"1000")
    os.setpgid(0, 0)
    faulthandler.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    connection.setblocking(True)
    inherited = [int(name) for name in os.listdir("/proc/self/fd")]
    # Numbers stay taken: an object that still holds one must not reach a later file.
    null, unusable = os.open(os.devnull, os.O_WRONLY), os.open("/", os.O_PATH)
    for fd in set(inherited) - {connection.fileno(), null, unusable}:
        if fd in (1, 2):
            os.dup2(null, fd)
        elif not _reopen_for_reading(fd):
            os.dup2(unusable, fd)


def _reopen_for_reading(fd: int) -> bool:
    """Lets a lazy reader, such as an image, load itself without moving the kernel's offset."""
    try:
        mode = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
        if mode == os.O_WRONLY or not stat.S_ISREG(os.fstat(fd).st_mode):
            return False
        private = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
        os.lseek(private, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    except OSError:
        return False
    os.dup2(private, fd)
    os.close(private)
    return True


class _Supervisor:
    def __init__(
        self,
        connection: socket.socket,
        snapshot: state_save.Snapshot,
        deadline: float,
        patience: float,
    ) -> None:
        self._connection = connection
        self._snapshot = snapshot
        self._deadline = deadline
        self._patience = patience
        self._progress = memoryview(mmap.mmap(-1, 16)).cast("q")
        self._skipped: Reasons = {}

    def run(self) -> None:
        killed: set[int] = set()
        while True:
            problem, step = self._attempt(), self._progress[_STEP]
            if step == _SENDING:  # the daemon can tell whether it got everything
                return
            if step == _STARTING:
                raise state_format.RefusalError(f"the save failed: {problem}")
            if problem == _KILLED and step not in killed:  # a running cell may be to blame
                killed.add(step)
            else:
                self._skipped[self._snapshot.names[step]] = problem

    def _attempt(self) -> str:
        """Runs a worker, and says how it ended if that was too soon."""
        self._progress[_STEP] = _STARTING
        exited, held_by_worker = os.pipe()
        pid = _fork(self._work, self._connection)
        os.close(held_by_worker)
        try:
            stalled = self._watch(exited)
        finally:
            os.close(exited)
            os.kill(pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        if stalled:
            return f"saving it hung for {self._patience:.3g} s"
        return _KILLED if code == -signal.SIGKILL else "saving it crashed the process"

    def _watch(self, exited: int) -> bool:
        """Returns when the worker has ended (False) or stalled (True)."""
        poll = select.poll()
        poll.register(exited, select.POLLIN)
        poll.register(self._connection, select.POLLHUP)
        beats, since = -1, 0.0
        while not (events := dict(poll.poll(_WATCH_MS))):
            now, step = time.monotonic(), self._progress[_STEP]
            if now > self._deadline:
                if step == _SENDING:  # an error would land in the middle of a frame
                    return False
                raise TimeoutError("the save ran out of time")
            if beats != self._progress[_BEATS] or step < 0:
                beats, since = self._progress[_BEATS], now
            elif now - since > self._patience:
                return True
        if self._connection.fileno() in events:
            raise ConnectionError("the daemon hung up")
        return False

    def _work(self) -> None:
        _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        _die_at(self._deadline + 1)
        try:
            header, pieces, outcome = self._snapshot.pickle(self._skipped, self._report)
        finally:
            self._progress[_STEP] = _SENDING
        with contextlib.suppress(BaseException):  # nothing can follow half a frame
            state_format.send(self._connection, header, pieces)
            state_format.finish(self._connection, outcome)
        self._connection.shutdown(socket.SHUT_WR)
        posix._exit(0)  # before any copy that pickling made is finalized

    def _report(self, step: int | None) -> None:
        self._progress[_STEP] = _STARTING if step is None else step
        self._progress[_BEATS] += 1


_KILLED = "saving it ran out of memory, or was killed"
