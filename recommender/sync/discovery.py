"""Finds a project's tasks in its recommender settings, so that none has to wait for a `/train`."""

from collections.abc import Iterator

from msgspec.structs import replace

from recommender.settings import Settings
from recommender.store.consensus import CURATOR
from recommender.store.project_urls import Project, ProjectUrls
from recommender.sync.snapshot import Snapshot
from recommender.tasks import TaskKey, is_personal


def discover_tasks(snapshot: Snapshot, settings: Settings) -> Iterator[TaskKey]:
    annotators = {user for states in snapshot.annotators.values() for user in states}
    annotators |= {record.user for record in snapshot.export.learning_records}
    for key in _find_own_recommenders(snapshot, settings):
        for owner in annotators - {CURATOR} if is_personal(key.endpoint) else [""]:
            yield replace(key, owner=owner)


def has_own_recommender(snapshot: Snapshot, settings: Settings) -> bool:
    """Also true for a personal recommender in a project that has no annotator, and so no task, yet."""
    return any(_find_own_recommenders(snapshot, settings))


def _find_own_recommenders(snapshot: Snapshot, settings: Settings) -> Iterator[TaskKey]:
    """The host in a URL is whatever INCEpTION calls us, so only the token says that a recommender is ours."""
    for recommender in snapshot.export.recommenders:
        base, _, endpoint = (recommender.url or "").strip().rstrip("/").rpartition("/")
        if not (endpoint in settings.synced_endpoints and recommender.enabled):
            continue
        token, project = base.rpartition("/")[2], Project.from_endpoint(endpoint, snapshot.project)
        if recommender.layer and recommender.feature and ProjectUrls(settings).claim(token, project):
            yield TaskKey(endpoint, snapshot.project, recommender.layer, recommender.feature)
