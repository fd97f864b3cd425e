"""Prometheus metrics. Every label takes its values from a fixed list, so none holds anything that a request sent."""

import time
from collections.abc import Iterator
from shutil import disk_usage

from flask import Blueprint, Response, abort, g, request
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from recommender.settings import Settings
from recommender.store.runs import RunState
from recommender.store.secrets import is_bearer_of
from recommender.store.store import Store

LEARNER_DEATHS = Counter("welt_learner_deaths", "Times that the learner ended and was started again.")
_REQUESTS = Counter("welt_requests", "Answered requests.", ["route", "status"])
_SECONDS = Histogram(
    "welt_request_seconds", "Time taken to answer.", ["route"], buckets=(0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30)
)


def metrics_routes(store: Store, settings: Settings) -> Blueprint:
    routes = Blueprint("metrics", __name__)

    @routes.app_url_value_preprocessor
    def start_clock(*_: object) -> None:
        """Runs before any other hook can refuse the request."""
        g.started = time.monotonic()

    @routes.after_app_request
    def count(response: Response) -> Response:
        route = request.endpoint or "unknown"
        _REQUESTS.labels(route, response.status_code).inc()
        _SECONDS.labels(route).observe(time.monotonic() - g.started)
        return response

    @routes.get("/metrics")
    def scrape() -> Response:
        if not is_bearer_of(settings, "metrics_token", request.headers.get("Authorization", "")):
            abort(401, "The metrics need a bearer token; `welt token metrics` shows it.")
        return Response(generate_latest(REGISTRY) + generate_latest(_Stored(store)), content_type=CONTENT_TYPE_LATEST)

    return routes


class _Stored(Collector):
    """Read from the store, which also knows what the learner and the workers did."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        store, tasks = self._store, self._store.tasks.all()
        runs = [run for task in tasks if (run := store.runs.latest(task.id))]
        models = [task.model for task in tasks if task.model]
        documents = sum(store.copies.count_documents(task.id) for task in tasks)
        figures = {
            "tasks": ("Tasks.", len(tasks)),
            "tasks_serving": ("Tasks that have a model.", len(models)),
            "tasks_fine_tuned": ("Tasks on a fine-tuned encoder.", sum(bool(model.tuned_by) for model in models)),
            "tasks_learning": ("Tasks with changes that are not learned yet.", sum(task.busy for task in tasks)),
            "tasks_failing": ("Tasks whose last quick update failed.", sum(task.error is not None for task in tasks)),
            "documents": ("Stored documents, summed over tasks.", documents),
            "sync_errors": ("Projects whose last sync failed.", len(store.syncs.errors_since(0))),
            "disk_free_bytes": ("Room left for the data folder.", disk_usage(store.folder).free),
        }
        for name, (meaning, value) in figures.items():
            yield GaugeMetricFamily(f"welt_{name}", meaning, value)
        by_state = GaugeMetricFamily("welt_nightly_runs", "Each task's latest nightly run.", labels=["state"])
        for state in RunState:
            by_state.add_metric([state.value], sum(run.state == state for run in runs))
        yield by_state
