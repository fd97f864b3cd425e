"""From a source's labels to the project's."""

from collections.abc import Collection, Iterable, Mapping

from recommender.errors import WeltError
from recommender.labels import match_spellings

_LISTED = 30


def translate(labels: Iterable[str], label_map: Mapping[str, str], project: Collection[str]) -> dict[str, str]:
    """The project's name for each label that is kept.

    A map that renames anything is taken as a choice: other labels then stay only if the project has them too.
    """
    labels = list(labels)
    spellings = match_spellings([*labels, *label_map.values()], project)
    is_choice = any(label_map.values())
    wanted = {label: label_map.get(label, "" if is_choice and label not in spellings else label) for label in labels}
    return {label: spellings.get(to, to) for label, to in wanted.items() if to}


def read_label_map(pairs: Iterable[str], labels: Collection[str], project: Collection[str]) -> dict[str, str]:
    """Reads `FROM=TO`, where an empty `TO` drops the label. `project` holds the labels annotated so far."""
    label_map: dict[str, str] = {}
    for pair in pairs:
        given, equals, to = (part.strip() for part in pair.partition("="))
        if not equals:
            raise WeltError(f"--map {pair} has no '='; write FROM=TO, or FROM= to drop a label.")
        meant = [given] if given in labels else [label for label in labels if label.casefold() == given.casefold()]
        if not meant:
            raise WeltError(f"The source has no label {given!r}; map one of these: {listed(labels)}.")
        for label in meant:
            if label_map.setdefault(label, to) != to:
                raise WeltError(f"{label!r} is mapped twice; keep one --map for it.")
    kept = set(translate(labels, label_map, project).values())
    # A label that the admin names may be one that nobody has annotated yet.
    if not kept or (project and not any(label_map.values()) and kept.isdisjoint(project)):
        targets = f" to the project's ({listed(project)})" if project else ""
        raise WeltError(f"No label is left to suggest; --map one of the source's ({listed(labels)}){targets}.")
    return label_map


def listed(labels: Collection[str]) -> str:
    more = f" and {len(labels) - _LISTED:,} more" if len(labels) > _LISTED else ""
    return ", ".join(sorted(labels)[:_LISTED]) + more
