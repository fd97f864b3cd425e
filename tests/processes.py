"""The real `welt` command, as a process."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from tests.client import wait_for

WELT = str(Path(sys.executable).with_name("welt"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(threads=1, **settings):
    """One thread each: tiny models gain nothing from more, and several processes share the cores."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WELT_")}
    inherited |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
    return inherited | {f"WELT_{name.upper()}": str(v) for name, v in settings.items()}


def kill_tree(process):
    if process.poll() is None:
        for victim in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):  # A child may end with its parent.
                victim.kill()
    process.wait()


class Server:
    """`welt serve` on a free port. Keyword arguments are settings."""

    def __init__(self, folder, **settings):
        self.folder, self.log = folder / "data", folder / "server.log"
        self.settings = {"data_dir": self.folder, "port": free_port(), "token": "sesame"} | settings
        self.root = f"http://127.0.0.1:{self.settings['port']}"

    def url(self, endpoint="team"):
        return f"{self.root}/{self.settings['token']}/{endpoint}"

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([WELT, "serve"], env=environment(**self.settings), stdout=log, stderr=log)
        wait_for(self._is_healthy)
        return self

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def welt(self, *arguments):
        """Runs another command with the same settings."""
        command = [WELT, *map(str, arguments)]
        return subprocess.run(command, env=environment(**self.settings), capture_output=True, text=True, timeout=900)

    def _is_healthy(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return requests.get(f"{self.root}/healthz", timeout=60).ok
        except requests.ConnectionError:
            return False

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
