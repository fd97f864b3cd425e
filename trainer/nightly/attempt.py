"""The HTTP client of one attempt at a nightly run."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from threading import Event, Thread
from typing import Any

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from recommender.errors import WeltError
from recommender.jobs import HEARTBEAT_SECONDS, NO_PROXY, Assignment, Report
from recommender.settings import load_settings
from recommender.store.runs import RunState

_TIMEOUT_SECONDS = (10, 600)
"""To connect, and to read. The server may be paused for a restore."""
_RELEASE_TIMEOUT_SECONDS = 4
"""To connect and to read, which together must fit into a service manager's grace period."""


class AttemptOverError(Exception):
    """The server accepts nothing more from this attempt."""


class Attempt:
    """Claims the run, and then sends `detail` as a heartbeat until the attempt ends."""

    def __init__(self, run_id: int) -> None:
        settings = load_settings()
        self._url = f"{str(settings.server_url).rstrip('/')}/worker/runs/{run_id}/attempts"
        self._session = requests.Session()
        self._session.headers["Authorization"] = f"Bearer {settings.worker_token}"
        self._adapter = HTTPAdapter(max_retries=Retry(6, read=0, backoff_factor=1, allowed_methods=None))
        self._session.mount(self._url, self._adapter)
        self.assignment = msgspec.json.decode(self._request("POST", "").content, type=Assignment)
        self._url += f"/{self.assignment.attempt}"
        self.detail, self._ended = "Starting.", Event()
        Thread(target=self._send_heartbeats, daemon=True).start()

    def raise_if_over(self) -> None:
        if self._ended.is_set():
            raise AttemptOverError("The server gave this attempt up.")

    def download_file(self, name: str, path: Path) -> None:
        path.write_bytes(self._request("GET", f"/{name}").content)

    def upload_candidate(self, path: Path) -> None:
        with path.open("rb") as file:
            self._request("PUT", "/candidate", data=file)

    def finish(self, report: Report) -> None:
        self._ended.set()
        if report.state != RunState.QUEUED:
            self._send_report(report)
            return
        # No retries, since the worker is stopping. A server that is down requeues the run when it starts.
        self._adapter.max_retries = Retry(0)
        with suppress(requests.RequestException):
            self._send_report(report, _RELEASE_TIMEOUT_SECONDS)

    def _send_heartbeats(self) -> None:
        try:
            while not self._ended.is_set():
                with suppress(requests.RequestException, WeltError):  # The server may be restarting.
                    self._send_report(Report(RunState.RUNNING, self.detail))
                self._ended.wait(HEARTBEAT_SECONDS)
        except AttemptOverError:
            self._ended.set()

    def _send_report(self, report: Report, timeout: Any = _TIMEOUT_SECONDS) -> None:
        self._request("POST", "/reports", timeout, data=msgspec.json.encode(report))

    def _request(self, method: str, path: str, timeout: Any = _TIMEOUT_SECONDS, **options: Any) -> requests.Response:
        reply = self._session.request(method, self._url + path, timeout=timeout, proxies=dict(NO_PROXY), **options)
        if reply.status_code == HTTPStatus.CONFLICT:
            raise AttemptOverError(reply.text)
        if not reply.ok:
            raise WeltError(f"The server answered {reply.status_code}: {reply.text[:200]}")
        return reply
