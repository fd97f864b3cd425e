"""The Compose file's services as local processes: their own commands, environment and health checks."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.client import wait_for
from tests.processes import WELT, environment, free_port, kill_tree

ROOT = Path(__file__).parents[1]
_EXTERNAL_SERVICES = {"inception", "inception-db"}
"""Their programs are in images of their own, so the caller provides any stand-in."""


def parse_seconds(duration):
    return sum(int(count) * {"m": 60, "s": 1}[unit] for count, unit in re.findall(r"(\d+)([ms])", duration))


def read_config(compose, folder, *options, **settings):
    """What Compose makes of the files, with `settings` in .env if there are any."""
    for file in ROOT.glob("docker-compose*.yml"):
        shutil.copy(file, folder)
    if settings:
        (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    command = [compose, "-f", "docker-compose.yml", *options, "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=folder, env={"HOME": str(folder)}))


class Stack(ExitStack):
    """Volumes and containers' file systems become directories, and each service's name a port on loopback."""

    def __init__(self, folder, inception_port):
        super().__init__()
        self.folder, self.processes, self._containers = folder, {}, {}
        self._ports = {"redis:6379": free_port(), "inception:8080": inception_port}

    def up(self, config, name):
        """Starts what the service depends on first. A finished one-off runs again, as under Compose."""
        self.services, done = config["services"], set()

        def start(name):
            if name in done or name in self.processes or name not in self.services:
                return
            for needed in self.services[name].get("depends_on", {}):
                start(needed)
            done.add(name)
            self._start(name, self.services[name])

        start(name)

    def stop(self, name):
        """Send SIGTERM to the main process, and SIGKILL to all after the grace period. Return the exit status."""
        process = self.processes.pop(name)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(parse_seconds(self._containers[name].get("stop_grace_period", "10s")))
        kill_tree(process)
        return process.returncode

    def restart(self, config):
        """Like `docker compose restart`: every container of the active profiles, finished one-offs included."""
        for name in [name for name in self._containers if name in config["services"]]:
            if name in self.processes:
                self.stop(name)
            self._start(name, self._containers[name])

    def down(self):
        """Remove the containers, and keep the volumes."""
        for name in reversed(list(self.processes)):
            self.stop(name)
        self._containers.clear()
        shutil.rmtree(self.folder / "homes")

    def run(self, name, *command):
        """Like `docker compose exec`."""
        return subprocess.run(**self._invocation(name, command), capture_output=True, text=True, timeout=600)

    def is_healthy(self, name):
        return self.run(name, *self.services[name]["healthcheck"]["test"][1:]).returncode == 0

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _start(self, name, service):
        if name in _EXTERNAL_SERVICES:
            return
        self._containers[name] = service
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(**self._invocation(name, service["command"]), stdout=log, stderr=log)
        if "restart" not in service:
            assert process.wait(600) == 0, self.log(name)
            return
        self.processes[name] = process
        self.callback(lambda: process.poll() is None and kill_tree(process))
        wait_for(lambda: process.poll() is not None or self.is_healthy(name))
        assert process.poll() is None, self.log(name)

    def _invocation(self, name, command):
        service, home = self.services[name], self.folder / "homes" / name
        mounts = {mount["target"]: self.folder / mount["source"] for mount in service["volumes"]}
        for folder in (home, *mounts.values()):
            folder.mkdir(parents=True, exist_ok=True)

        def localise(value):
            for address, port in self._ports.items():
                value = value.replace(address, f"127.0.0.1:{port}")
            # A path that is in no volume is the container's own.
            value = re.sub(r"^/\w+", lambda top: str(mounts.get(top[0]) or f"{home}{top[0]}"), value)
            value = re.sub(r"(?<=[ =])/\w+", lambda top: str(mounts.get(top[0], top[0])), value)
            return value.replace("//server:", "//127.0.0.1:")

        variables = {"WELT_DATA_DIR": "/data"} | service.get("environment", {})
        variables = environment() | {key: localise(value) for key, value in variables.items()}
        variables["PATH"] = f"{Path(WELT).parent}{os.pathsep}{variables['PATH']}"
        arguments = [localise(argument).replace("$$", "$") for argument in command]
        port = str(self._ports["redis:6379"])
        if arguments[0] == "redis-server":
            arguments += ["--bind", "127.0.0.1", "--port", port, "--dir", localise("/data")]
        elif arguments[0] == "redis-cli":
            arguments[1:1] = ["-p", port]
        return {"args": arguments, "env": variables, "cwd": home}
