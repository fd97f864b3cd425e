"""What the terminal's report and the page call things."""

import regex

from recommender.documents import UNLABELLED, UNLABELLED_NAME
from trainer.measures.scores import Measure, Scores

# Joiners stay, since Persian and the Indic scripts are spelled with them.
_CONTROLS = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]")


def shown(label: str | None) -> str:
    """With control characters spelled out, so that a label cannot move the cursor or reorder its line."""
    if label is None:
        return "(none)"
    if label == UNLABELLED:
        return UNLABELLED_NAME
    return _CONTROLS.sub(lambda control: control[0].encode("unicode_escape").decode(), label)


def named_measures(scores: Scores) -> dict[str, Measure]:
    measures = {
        "Entities, strict": scores.entities,
        "Entities, approximate": scores.approximate_entities,
        "Relations (RE)": scores.relations,
        "Relations (RE+)": scores.strict_relations,
    }
    return {name: measure for name, measure in measures.items() if measure}
