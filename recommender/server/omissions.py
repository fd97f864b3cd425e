"""What it means that a `/train` leaves out a copy that its user has sent before.

The document may have been emptied or deleted. Or the request may come from a second recommender of the layer, which
allows other document states. Nothing in a request says which.
"""

from collections.abc import Mapping, Set

from cachetools import LRUCache

from recommender.store.copies import CopyKey, Stage, Stamp

MIN_OMISSIONS = 2
"""The first request that lacks a copy may be the narrower of two recommenders', whose other request is yet to come."""
MAX_OMISSIONS = 8
"""INCEpTION trains every recommender after each edit, so a copy that this many requests in a row lack is in none."""
_TRACKED_COPY_COUNT = 20_000


class Omissions:
    """Of one task. Held in memory, since a restart only delays a removal."""

    def __init__(self) -> None:
        self._history = LRUCache[CopyKey, tuple[int, str]](_TRACKED_COPY_COUNT)
        """How many requests in a row have left out each copy, and its fingerprint."""

    def record_present(self, present: Mapping[CopyKey, Stamp]) -> bool:
        """Returns whether a draft that was left out is back unchanged, which shows that requests are partial."""
        returned = {key: self._history.pop(key, (0, None))[1] for key in present}
        return any(key.stage == Stage.IN_PROGRESS and returned[key] == present[key].fingerprint for key in present)

    def record_omitted(self, omitted: Mapping[CopyKey, Stamp]) -> dict[CopyKey, int]:
        """Returns how many requests in a row have left out each copy, including this one."""
        counts = {key: self._history.get(key, (0, None))[0] + 1 for key in omitted}
        self._history.update({key: (count, omitted[key].fingerprint) for key, count in counts.items()})
        return counts


def get_omission_limit(present: Mapping[CopyKey, Stamp], stored: Mapping[CopyKey, Stamp], changed: Set[CopyKey]) -> int:
    """The number of omissions from which this request removes a copy, in a task with no known partial requests.

    One that edits no stored copy may be another recommender's, which is sent for the same click. A client that sends no
    times of change is not INCEpTION, and has no other way to remove a document.
    """
    if all(stamp.changed is None for stamp in present.values()):
        return MAX_OMISSIONS if stored.keys().isdisjoint(present) else 1
    return MAX_OMISSIONS if stored.keys().isdisjoint(changed) else MIN_OMISSIONS
