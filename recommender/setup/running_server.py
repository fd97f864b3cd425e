"""The running server, as a command reaches it."""

from typing import Any

import requests

from recommender.errors import WeltError
from recommender.jobs import NO_PROXY
from recommender.settings import Settings
from recommender.store.store import ServerMarker


class RunningServer:
    """The one at `WELT_SERVER_URL`, or else the one on the data folder."""

    def __init__(self, settings: Settings) -> None:
        url = settings.server_url or ServerMarker(settings.data_dir).running_url()
        if not url:
            raise WeltError(f"No server is running on {settings.data_dir}; start `welt serve`, or give its --data-dir.")
        self.url = str(url).rstrip("/")

    def check_health(self) -> None:
        if self._call("GET", "healthz").text != "ok":
            raise WeltError(f"What answers at {self.url} is not WeLT Recommender; check WELT_SERVER_URL.")

    def status(self, token: str, endpoint: str) -> dict[str, Any]:
        return dict(self._call("GET", f"{token}/{endpoint}/status").json())

    def train(self, token: str, endpoint: str, body: dict[str, Any]) -> None:
        self._call("POST", f"{token}/{endpoint}/train", json=body)

    def _call(self, method: str, path: str, **options: Any) -> requests.Response:
        url = f"{self.url}/{path}"
        try:
            reply = requests.request(method, url, timeout=(10, 120), proxies=dict(NO_PROXY), **options)
        except requests.RequestException:  # Its message has the token.
            raise WeltError(f"The server at {self.url} does not answer; check that it runs, and its log.") from None
        if reply.status_code == requests.codes.forbidden:
            raise WeltError(
                f"The server at {self.url} refuses the token; set WELT_TOKEN and --data-dir as they are for the server."
            )
        if not reply.ok:
            raise WeltError(f"The server at {self.url} answered {reply.status_code}; check its log.")
        return reply
