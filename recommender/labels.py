"""How a task's labels relate to its tagset, and whether they are concepts."""

from collections.abc import Collection, Iterable, Mapping

from recommender.normalization import compose_accents

MAX_CLASS_COUNT = 1024
"""A head scores every class for every candidate, so time and memory grow with this."""
_MANY_LABELS = 64


def match_spellings(labels: Iterable[str], tagset: Collection[str]) -> dict[str, str]:
    """Return the tag for each of `labels` that is in `tagset`, exactly or else up to case and Unicode form."""
    matches = {label: label if label in tagset else None for label in labels}
    tags = {_fold_spelling(tag): tag for tag in sorted(tagset)} if None in matches.values() else {}
    return {label: tag for label, exact in matches.items() if (tag := exact or tags.get(_fold_spelling(label)))}


def _fold_spelling(label: str) -> str:
    return compose_accents(label).casefold()


def get_linking_reason(label_counts: Mapping[str, int]) -> str | None:
    """Return why a span feature with these values is linked by spelling, or None if it is classified.

    INCEpTION does not say which string features hold concepts.
    """
    label_count, single_use_count = len(label_counts), sum(count == 1 for count in label_counts.values())
    if 2 * sum(label.startswith(("http://", "https://", "urn:")) for label in label_counts) > label_count:
        return "its values are IRIs"
    if label_count > MAX_CLASS_COUNT:
        return f"it has {label_count:,} values, and a classifier takes at most {MAX_CLASS_COUNT:,}"
    if label_count > _MANY_LABELS and 4 * single_use_count >= label_count:
        return f"{single_use_count} of its {label_count} values are annotated only once, too rarely to train on"
    return None
