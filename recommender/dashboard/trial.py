"""Tries a task's model on a text, together with the relations or the spans that go with it."""

import time
from typing import NamedTuple

from recommender.dashboard.drawing import Line, draw
from recommender.documents import Document, Suggestion
from recommender.errors import WeltError
from recommender.predictor import Predictor
from recommender.segmentation import find_sentences, find_tokens
from recommender.store.siblings import joint_pair
from recommender.store.store import Store
from recommender.store.tasks import Task

LONGEST_TEXT = 5000
_PATIENCE_SECONDS = 20


class Trial(NamedTuple):
    document: Document
    suggestions: list[Suggestion]
    lines: list[Line]
    span_labels: list[str]
    """Those of the span task, in the order that gives them their colours."""
    remark: str | None


def try_text(store: Store, predictor: Predictor, task: Task, text: str) -> Trial:
    text = text.replace("\r\n", "\n")
    try:
        return _annotate(store, predictor, task, text)
    except WeltError as error:  # The page keeps the text, so that it can be mended.
        return Trial(Document(text, (), ()), [], [], [], str(error))


def _annotate(store: Store, predictor: Predictor, task: Task, text: str) -> Trial:
    if not text.strip() or len(text) > LONGEST_TEXT:
        raise WeltError(f"Give a text of 1 to {LONGEST_TEXT:,} characters; `welt predict` takes longer ones.")
    steps = joint_pair(store, task) or (task,)
    if steps[0].shape.relational:
        raise WeltError("No task suggests the spans that this one joins; add a recommender for their layer.")
    document, deadline = Document(text, find_sentences(text), find_tokens(text)), time.monotonic() + _PATIENCE_SECONDS
    suggestions, remark = [], None
    for step in steps:
        found, complete = predictor.suggest(step, document, out_of_time=lambda: time.monotonic() > deadline)
        document = step.shape.with_annotations(document, (suggestion.annotation for suggestion in found))
        suggestions += found
        remark = remark if complete else "Time ran out before the end of the text; try it again, or a shorter one."
    labels = list(steps[0].model.labels) if steps[0].model else []
    remark = remark or (None if suggestions else "The model suggests nothing in this text.")
    return Trial(document, suggestions, draw(document, suggestions), labels, remark)
