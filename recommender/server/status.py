"""What `/status` says."""

from datetime import UTC, datetime
from typing import Any

from recommender.day_one.point import StartingPoints, trust_in
from recommender.errors import WeltError
from recommender.server.label_status import describe_concept_linking, describe_tagset_mismatch
from recommender.store.disk import disk_warning
from recommender.store.project_urls import Project
from recommender.store.provenance import Exclusion
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT
from recommender.store.tasks import Task
from recommender.tasks import instance_of


def endpoint_status(store: Store, endpoint: str, projects: list[Project] | None = None) -> dict[str, Any]:
    """With `projects`, it says nothing of any other project."""
    instance = instance_of(endpoint)
    project_ids = None if projects is None else {project.id for project in projects if project.instance == instance}
    tasks = [
        task
        for task in store.tasks.all()
        if task.key.endpoint == endpoint and (project_ids is None or task.key.project in project_ids)
    ]
    return {
        "busy": any(task.busy for task in tasks),
        "disk": disk_warning(store.folder),
        "sync": None if project_ids == set() else sync_status(store, instance, project_ids),
        "tasks": [task_status(store, task) for task in tasks],
    }


def sync_status(store: Store, instance: str, project_ids: set[int] | None = None) -> dict[str, Any] | None:
    """None if this INCEpTION was never synced."""
    if (last := store.syncs.last(instance, project_ids)) is None:
        return None
    finished = datetime.fromtimestamp(last.finished, UTC).isoformat(timespec="seconds")
    pending_ids = {request.project for request in store.syncs.requested()}
    if project_ids is not None:
        pending_ids &= {EVERY_PROJECT, *project_ids}
    return {"finished": finished, "error": last.error, "pending": bool(pending_ids)}


def task_status(store: Store, task: Task) -> dict[str, Any]:
    documents, run, model = store.copies.count_documents(task.id), store.runs.latest(task.id), task.model
    start, exclusions = _starting_point_status(store, task), store.provenance.count_exclusions(task.id)
    silent = describe_tagset_mismatch(store, task) if model else _why_silent(task, documents, exclusions)
    return {
        "id": task.id,
        "project": task.key.project,
        "layer": task.key.layer,
        "feature": task.key.feature,
        "annotator": task.key.owner or None,
        "busy": task.busy,
        "documents": documents,
        "labels": model.labels if model else {},
        "excluded": [
            {"source": e.source, "reason": e.reason, "documents": e.document_count, "annotations": e.annotation_count}
            for e in exclusions
        ],
        "model_version": model and model.version,
        "encoder": model and model.encoder,
        "fine_tuned": bool(model and model.tuned_by),
        "version": (model and model.tuned_by) or 0,
        "pinned": task.pinned,
        "starting_point": start,
        "silent": None if start and start.get("trust") else silent,
        "concept_linking": describe_concept_linking(store, task),
        "error": task.error,
        "nightly": run and {"run": run.id, "state": run.state, "detail": run.detail},
        "acceptance": {
            label: verdicts._asdict() | {"rate": round(verdicts.rate, 3)}
            for label, verdicts in store.acceptance.by_label(task.id).items()
        },
    }


def _starting_point_status(store: Store, task: Task) -> dict[str, Any] | None:
    try:
        point = StartingPoints(store).get(task.id)
    except WeltError as error:
        return {"error": str(error)}
    if point is None:
        return None
    return {"kind": point.kind, "name": point.name, "map": point.label_map, "trust": round(trust_in(point, task), 2)}


def _why_silent(task: Task, documents: int, exclusions: list[Exclusion]) -> str:
    if task.error:
        return task.error
    if documents and task.busy:
        return "The first model is being learned, which may include downloading its encoder."
    if documents:
        return "Its documents have no annotation of this layer that can be learned; annotate some text."
    if exclusions:
        return "Its documents hold only this recommender's own unchecked output; correct or annotate some text."
    if task.train_requested:
        return "All of its annotations were removed; annotate some text."
    return (
        "INCEpTION asks for suggestions but has sent nothing to learn from; switch on the recommender's training "
        "capability and make an annotation."
    )
