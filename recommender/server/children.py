"""Child processes that end with their parent, however it dies."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from threading import Lock, Thread
from weakref import WeakSet

from recommender.logs import log_failure

_children, _starting = WeakSet[subprocess.Popen[bytes]](), Lock()


def start_child(
    module: str, *arguments: str, environment: Mapping[str, str] = {}, new_process_group: bool = True
) -> subprocess.Popen[bytes]:
    """The child reads our end of its standard input, which the system closes when we end."""
    with _starting:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            env={**os.environ, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            # Ctrl-C is for the server, which then ends its children. In a session of its own, a child would get
            # an equal share of the processor from Linux, however nice it is.
            process_group=0 if new_process_group else None,
        )
        _children.add(child)
    return child


def end_children() -> None:
    """For a parent that is about to exit: none is left, and none can start. What they had not published is redone."""
    _starting.acquire()
    for child in list(_children):
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)  # The group includes a nightly job's training process.
        child.wait()


def follow_parent(on_signal: Callable[[], None] = lambda: None) -> None:
    """In the child: calls `on_signal` whenever the parent writes, and exits when it is gone."""

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            on_signal()
        os._exit(0)

    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # Its group is in the terminal's background, and must still log.
    sys.excepthook = lambda _, error, __: log_failure("A child of the server", error)
    Thread(target=listen, daemon=True).start()
