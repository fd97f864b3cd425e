"""Scores as one web page. Its plots are styled HTML, so the browser sets labels of any script as text."""

from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from trainer.measures.attributes import ATTRIBUTES
from trainer.measures.faireval import ERRORS
from trainer.measures.names import named_measures, shown
from trainer.measures.scores import Cell, Measure, Scores

# A matrix grows with the square of its labels, and a concept feature has thousands.
_MOST_MATRIX_LABELS = 120


class _Matrix(NamedTuple):
    labels: list[str | None]
    counts: dict[tuple[str | None, str | None], int]
    row_totals: dict[str | None, int]
    left_out: int


def render(scores: Scores, title: str) -> str:
    environment = Environment(
        loader=PackageLoader("trainer.measures", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "percent": "{:.2f}".format, "number": "{:,}".format}
    matrices = {"Entities": _matrix(scores.entities, scores.entity_confusion)}
    if scores.relations and scores.relation_confusion:
        matrices["Relations"] = _matrix(scores.relations, scores.relation_confusion)
    return environment.get_template("report.html").render(
        title=title,
        scores=scores,
        measures=named_measures(scores),
        matrices=matrices,
        errors=ERRORS,
        attributes=ATTRIBUTES,
    )


def _matrix(measure: Measure, cells: list[Cell]) -> _Matrix:
    labels = list(measure.labels)[:_MOST_MATRIX_LABELS]
    totals: dict[str | None, int] = {label: measure.labels[label].support for label in labels}
    totals[None] = sum(cell.count for cell in cells if cell.gold is None)
    counts = {(cell.gold, cell.predicted): cell.count for cell in cells}
    return _Matrix([*labels, None], counts, totals, len(measure.labels) - len(labels))
