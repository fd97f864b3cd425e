"""Checks of an installation. Each finding that is not fine says what to change."""

from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from redis import RedisError
from rq import Worker

from recommender.errors import WeltError
from recommender.jobs import connect_queue
from recommender.server.status import task_status
from recommender.settings import Settings
from recommender.setup.running_server import RunningServer
from recommender.store.disk import disk_warning
from recommender.store.encoder_revisions import EncoderRevisions
from recommender.store.project_urls import ProjectUrls
from recommender.store.runs import RunState
from recommender.store.store import Store, has_store
from recommender.sync.client import Inception


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    text: str


def examine(check: str, settings: Settings, default_encoder: str) -> list[Finding]:
    checks: dict[str, Callable[[Settings], Iterator[Finding]]] = {
        "server": _server,
        "tasks": _tasks,
        "encoder": lambda settings: _encoder(settings, default_encoder),
        "redis": _redis,
        "worker": _worker,
        "gpu": _gpu,
        "inception": _inception,
    }
    findings: list[Finding] = []
    try:
        findings.extend(checks[check](settings))
    except WeltError as error:
        findings.append(Finding("problem", str(error)))
    except RedisError as error:
        findings.append(Finding("problem", f"Redis cannot be used ({error}); check that it runs, and WELT_REDIS_URL."))
    return findings


def _server(settings: Settings) -> Iterator[Finding]:
    server = RunningServer(settings)
    server.check_health()
    if settings.token:
        disk = server.status(settings.token, "team")["disk"]
    else:
        disk = disk_warning(settings.data_dir) if has_store(settings.data_dir) else None
    yield Finding("ok", f"It answers at {server.url}.")
    if disk:
        yield Finding("problem", disk)
    host = urlsplit(str(settings.public_url or server.url)).hostname or ""
    if "_" in host:
        yield Finding("problem", f"INCEpTION cannot call {host!r}; put a name with no underscore in WELT_PUBLIC_URL.")
    if settings.inception_url and _is_loopback(host) and not _is_loopback(settings.inception_url.host or ""):
        yield Finding(
            "warning",
            f"The URL to paste names {host}, but INCEpTION seems to be on another host; set WELT_HOST=0.0.0.0, and "
            "WELT_PUBLIC_URL to an address that INCEpTION can reach.",
        )


def _tasks(settings: Settings) -> Iterator[Finding]:
    store = _existing_store(settings)
    if store is None or not (tasks := store.tasks.all()):
        yield Finding(
            "warning",
            "INCEpTION has not called yet; paste a URL from `welt url` into a recommender with the tool "
            '"External recommender", and open a document.',
        )
        return
    for task in tasks:
        status, run = task_status(store, task), store.runs.latest(task.id)
        if task.error or (status["silent"] and not (task.train_requested or status["documents"])):
            yield Finding("problem", f"{task.key}: {task.error or status['silent']}")
        elif status["silent"]:
            yield Finding("warning", f"{task.key}: {status['silent']}")
        elif not task.train_requested:
            advice = "Only imported or synced documents teach it; switch on the recommender's training capability."
            yield Finding("warning", f"{task.key}: {advice}")
        else:
            yield Finding("ok", f"{task.key}: model {status['model_version']}, {status['documents']} document(s).")
        if run and run.state == RunState.FAILED:
            yield Finding("problem", f"{task.key}: its nightly run failed; `welt retrain` tries again. {run.detail}")
    for url in ProjectUrls(settings).list_active():
        if len(url.projects) > 1:
            yield Finding(
                "warning",
                f"URL {url.id} opens {url.describe_projects()}, and each one's exports contain it; give each its own "
                f"with `welt url --project ID`, then run `welt url --revoke {url.id}`.",
            )


def _encoder(settings: Settings, default: str) -> Iterator[Finding]:
    # Here, since the worker's health check must not wait for torch.
    from recommender.model.encoder.pretrained import Encoder

    store = _existing_store(settings)
    tasks = [task for task in (store.tasks.all() if store else []) if not settings.for_task(task.key).encoder]
    chosen = {settings.encoder} if settings.encoder else {t.model.encoder for t in tasks if t.model} or {default}
    for name in sorted(chosen | {table.encoder for table in settings.tasks if table.encoder}):
        Encoder(name, revision=EncoderRevisions(store.database).get(name) if store else None)
        yield Finding("ok", f"{name} loads, and encodes a sentence.")


def _redis(settings: Settings) -> Iterator[Finding]:
    if not settings.redis_url:
        yield Finding("ok", "Not used, since WELT_REDIS_URL is not set.")
        return
    queue = connect_queue(settings.redis_url)
    yield Finding("ok", f"It answers, with {queue.count} job(s) waiting.")


def _worker(settings: Settings) -> Iterator[Finding]:
    if not settings.redis_url:
        yield Finding("ok", f"Not needed: the server runs the nightly job itself, at '{settings.schedule}'.")
    elif workers := Worker.all(queue=connect_queue(settings.redis_url)):
        yield Finding("ok", f"Running on {', '.join(sorted(str(worker.hostname) for worker in workers))}.")
    else:
        yield Finding("problem", "None runs, so nightly jobs wait; start `welt worker` with the same WELT_REDIS_URL.")


def _gpu(settings: Settings) -> Iterator[Finding]:
    import torch

    from recommender.model.encoder.device import select_device

    device, fallback_reason = select_device()
    if device.type == "cuda":
        yield Finding("ok", f"torch computes on {torch.cuda.get_device_name()}.")
    elif fallback_reason:
        yield Finding("problem" if settings.device == "cuda" else "warning", fallback_reason)
    elif settings.device == "cpu":
        yield Finding("ok", "Not used, since WELT_DEVICE is cpu.")
    elif settings.redis_url:
        yield Finding("ok", "None here. Nightly jobs use the worker's; run `welt doctor gpu` there.")
    else:
        yield Finding("ok", "None here, so nightly jobs use the processor.")


def _inception(settings: Settings) -> Iterator[Finding]:
    if not settings.inception_url:
        yield Finding(
            "warning",
            "Not connected, so curation and rejections are not learned; set WELT_INCEPTION_URL, WELT_INCEPTION_USER "
            "and WELT_INCEPTION_PASSWORD.",
        )
        return
    inception = Inception.from_settings(settings, seconds=15, retries=0)
    visible = {project.id for project in inception.projects()}
    yield Finding("ok", f"The account {settings.inception_user!r} sees {len(visible)} project(s) at {inception.url}.")
    if (store := _existing_store(settings)) is None:
        return
    calling = {task.key.project for task in store.tasks.all() if task.key.endpoint in settings.synced_endpoints}
    if not calling and store.tasks.all():
        yield Finding(
            "warning",
            "No task is synced, since no recommender's URL ends in /{} or /{}; change the URLs, or "
            "WELT_INCEPTION_SUFFIX.".format(*settings.synced_endpoints),
        )
    for project in sorted(calling - visible):
        yield Finding(
            "warning",
            f"Project {project} has tasks here, but the account does not see it; unless it was deleted, make the "
            "account one of its managers.",
        )
    if (last := store.syncs.last(settings.inception_suffix or "")) and last.error:
        yield Finding("problem", f"The last sync failed; `welt sync` tries again. {last.error}")


def _existing_store(settings: Settings) -> Store | None:
    return Store(settings.data_dir) if has_store(settings.data_dir) else None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
