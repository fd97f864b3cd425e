"""Scores as tables for the terminal."""

from collections.abc import Iterable, Sequence
from unicodedata import category, east_asian_width

from trainer.measures.attributes import ATTRIBUTES
from trainer.measures.faireval import ERRORS, OUTCOMES
from trainer.measures.names import named_measures, shown
from trainer.measures.scores import Cell, CountedFigures, FairEval, Measure, Scores
from trainer.measures.tally import Figures

_FIGURES = ("Precision", "Recall", "F1")
_COUNTED_FIGURES = (*_FIGURES, "Support", "Predicted")
_MOST_CONFUSIONS = 10


def describe(scores: Scores) -> str:
    parts = [
        *(_measure(name, measure) for name, measure in named_measures(scores).items()),
        _fair(scores.fair),
        _confusions("Entities", scores.entity_confusion),
        _confusions("Relations", scores.relation_confusion or []),
        _attributes(scores.attributes) if scores.attributes else "",
    ]
    return "\n\n".join(filter(None, parts))


def _measure(name: str, measure: Measure) -> str:
    rows = [(shown(label), *_counted(figures)) for label, figures in measure.labels.items()]
    averages = [("All (micro)", *_counted(measure.micro)), ("Mean (macro)", *_percents(measure.macro), "", "")]
    return _table((name, *_COUNTED_FIGURES), [*rows, *averages])


def _fair(fair: FairEval) -> str:
    named = [*((shown(label), figures) for label, figures in fair.labels.items()), ("All (micro)", fair.micro)]
    rows = [(name, *_percents(figures), *(f"{n:,}" for n in figures.counts.values())) for name, figures in named]
    legend = (f"  {name:<3}  {meaning}" for name, meaning in ERRORS.items())
    return "\n".join([_table(("FairEval", *_FIGURES, *OUTCOMES), rows), *legend])


def _confusions(name: str, cells: list[Cell]) -> str:
    """A whole matrix fits a terminal only for a few labels."""
    wrong = [cell for cell in cells if cell.gold != cell.predicted][:_MOST_CONFUSIONS]
    rows = [(shown(cell.gold), shown(cell.predicted), f"{cell.count:,}") for cell in wrong]
    return _table((f"{name} most confused", "Predicted as", "Times"), rows, text_columns=2) if rows else ""


def _attributes(attributes: dict[str, dict[str, CountedFigures]]) -> str:
    rows = [
        (name if number == 0 else "", bucket, *_counted(figures))
        for name, buckets in attributes.items()
        for number, (bucket, figures) in enumerate(buckets.items())
    ]
    legend = (f"  {name}  {ATTRIBUTES[name].meaning}" for name in attributes)
    return "\n".join([_table(("Attribute", "Bucket", *_COUNTED_FIGURES), rows, text_columns=2), *legend])


def _percents(figures: Figures) -> tuple[str, ...]:
    return f"{figures.precision:.2f}", f"{figures.recall:.2f}", f"{figures.f1:.2f}"


def _counted(figures: CountedFigures) -> tuple[str, ...]:
    return *_percents(figures), f"{figures.support:,}", f"{figures.predicted:,}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    widths = [max(map(_width, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Iterable[str]) -> str:
        padded = []
        for column, cell in enumerate(cells):
            gap = " " * (widths[column] - _width(cell))
            padded.append(cell + gap if column < text_columns else gap + cell)
        return "  ".join(padded).rstrip()

    return "\n".join(map(line, [header, ["-" * width for width in widths], *rows]))


def _width(text: str) -> int:
    """In a terminal's columns, of which a Chinese character takes two and a combining accent none."""
    visible = (character for character in text if category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if east_asian_width(character) in ("W", "F") else 1 for character in visible)
