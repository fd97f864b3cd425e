"""Gathers from the store what each page shows."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from recommender.addresses import format_project_url, format_recommender_url
from recommender.dashboard.plots import calibration_plot, curve_plot
from recommender.dashboard.sample import TEXT_TO_TRY, holds_sample
from recommender.dashboard.trial import LONGEST_TEXT
from recommender.documents import UNLABELLED, UNLABELLED_NAME, Document, Position
from recommender.server.status import sync_status, task_status
from recommender.settings import Settings
from recommender.store.acceptance import Verdicts
from recommender.store.disk import disk_warning
from recommender.store.findings import LearningCurve, Mistake, Mistakes, NextDocuments, Scorecard, begun_texts
from recommender.store.project_urls import Project, ProjectUrls
from recommender.store.records import Counts
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.store.versions import PRETRAINED, history
from recommender.tasks import instance_of

_SHOWN_LABELS, _SHOWN_PICKS, _SHOWN_MISTAKES, _SHOWN_RUNS = 50, 8, 20, 10
_CONTEXT = 50


class LabelRow(NamedTuple):
    name: str
    annotations: int
    weight: float | None
    held_out: Counts


class ShownPick(NamedTuple):
    name: str
    worth: float
    terms: list[str]


class ShownMistake(NamedTuple):
    name: str
    before: str
    quote: str
    after: str
    ends: str
    """Of a relation, in its direction."""
    mistake: Mistake


def overview_page(store: Store, settings: Settings) -> dict[str, Any]:
    active_urls = ProjectUrls(settings).list_active()
    usable_token = settings.token or next((url.token for url in reversed(active_urls) if not url.projects), None)
    return {
        "url": usable_token and format_recommender_url(settings, usable_token),
        "endpoints": settings.synced_endpoints,
        "has_server_token": bool(settings.token),
        "project_urls": [(url, format_project_url(settings, url)) for url in active_urls],
        "task_id_by_project": {
            Project.from_endpoint(task.key.endpoint, task.key.project): task.id for task in store.tasks.all()
        },
        "summaries": [_summary(store, task) for task in store.tasks.all()],
        "next_night": settings.next_night(datetime.now()).timestamp(),
        "disk": disk_warning(store.folder),
        "sync": sync_status(store, settings.inception_suffix or ""),
    }


def task_page(store: Store, settings: Settings, task: Task) -> dict[str, Any]:
    summary, curve = _summary(store, task), store.findings.get(task.id, LearningCurve)
    labels, versions = _label_rows(task, summary["scorecard"]), history(store, task)
    acceptance = sorted(store.acceptance.by_label(task.id).items(), key=lambda item: -sum(item[1]))
    return (
        summary
        | _guidance(store, task)
        | {
            "labels": labels[:_SHOWN_LABELS],
            "more_labels": len(labels[_SHOWN_LABELS:]),
            "curve": curve,
            "curve_plot": curve and curve_plot(curve.points),
            "calibration_plot": summary["scorecard"] and calibration_plot(summary["scorecard"].bins),
            "acceptance": acceptance[:_SHOWN_LABELS],
            "verdicts": Verdicts(sum(v.accepted for _, v in acceptance), sum(v.rejected for _, v in acceptance)),
            "disk": disk_warning(store.folder),
            "sync": sync_status(store, instance_of(task.key.endpoint)),
            "versions": [version for age, version in enumerate(versions) if age < _SHOWN_RUNS or version.available],
            "pretrained": PRETRAINED,
            "next_night": settings.next_night(datetime.now()).timestamp()
            if settings.for_task(task.key).nightly
            else None,
            "example": TEXT_TO_TRY if holds_sample(store) else "",
            "longest_text": LONGEST_TEXT,
        }
    )


def _summary(store: Store, task: Task) -> dict[str, Any]:
    return {
        "task": task,
        "status": task_status(store, task),
        "scorecard": store.findings.get(task.id, Scorecard),
        "calls": store.calls.latest(task.id),
        "run": store.runs.latest(task.id),
    }


def _label_rows(task: Task, scorecard: Scorecard | None) -> list[LabelRow]:
    rows = []
    for name, count in (task.model.labels if task.model else {}).items():
        label = UNLABELLED if name == UNLABELLED_NAME else name
        weight, counts = (scorecard.weights.get(label), scorecard.by_label.get(label)) if scorecard else (None, None)
        rows.append(LabelRow(name, count, weight, counts or Counts(0, 0, 0)))
    return rows


def _guidance(store: Store, task: Task) -> dict[str, Any]:
    """The last review's findings, without what has been begun, mended or deleted since."""
    picked, doubted = store.findings.get(task.id, NextDocuments), store.findings.get(task.id, Mistakes)
    documents = store.documents(task) if picked or doubted else {}
    names = store.sightings.names(task.id)
    return {
        "picked": picked,
        "picks": list(islice(_picks(store, task, picked, documents, names), _SHOWN_PICKS)) if picked else [],
        "doubted": doubted,
        "mistakes": list(islice(_mistakes(task, doubted, documents, names), _SHOWN_MISTAKES)) if doubted else [],
        "is_reviewing": task.id in store.review_requests.all(),
    }


def _picks(
    store: Store, task: Task, picked: NextDocuments, documents: dict[str, Document], names: dict[str, str]
) -> Iterator[ShownPick]:
    wanted, begun = {pick.document for pick in picked.picks}, begun_texts(documents.values(), task.shape)
    waiting = {key: d for key, d in store.sightings.read(task.id) if key in wanted and d.text not in begun}
    for key, worth, positions in picked.picks:
        if key in waiting:
            yield ShownPick(names.get(key, key), worth, [waiting[key].quote(position) for position in positions])


def _mistakes(
    task: Task, doubted: Mistakes, documents: dict[str, Document], names: dict[str, str]
) -> Iterator[ShownMistake]:
    for mistake in doubted.surest_first:
        document, key = documents.get(mistake.document), mistake.document
        if document and mistake.annotated in task.shape.annotations(document):
            position = mistake.annotated.position
            ends = document.quote(position) if task.shape.relational else ""
            yield ShownMistake(names.get(key, key), *_in_context(document, position), ends, mistake)


def _in_context(document: Document, position: Position) -> tuple[str, str, str]:
    """The annotation's stretch of text, with what its sentence has before and after it."""
    text, begin, end = document.text, min(position), max(position)
    first = min((b for b, e in document.sentences if b <= begin < e), default=begin)
    last = max((e for b, e in document.sentences if b < end <= e), default=end)
    before = text[first:begin] if begin - first <= _CONTEXT else f"…{text[begin - _CONTEXT : begin]}"
    after = text[end:last] if last - end <= _CONTEXT else f"{text[end : end + _CONTEXT]}…"
    return before, text[begin:end], after
