"""Whether a candidate replaces the serving model. Both are scored on the same documents, which neither trained on."""

from collections.abc import Iterator, Mapping
from math import sqrt
from typing import NamedTuple

from recommender.store.records import Baseline, Counts, overall_f1
from trainer.evaluation import ByLabel, by_label
from trainer.nightly.significance import MIN_DOCUMENT_COUNT, SIGNIFICANCE_LEVEL, compute_p_value

Marks = Mapping[str, ByLabel]
"""How a model did on each held-out document, by the digest of the document with its annotations."""

FEWEST_ANNOTATIONS = 10
_LABEL_DROP, _UNCHANGED_DROP, _OVERALL_DROP, _GULF = 10, 3, 15, 30
"""In points of F1."""
_ADVICE = "Check the latest annotations with `welt review`; if they are right, run `welt retrain --trust-data`."


class Decision(NamedTuple):
    promote: bool
    reason: str
    baseline: Baseline | None
    """For later runs, unless the data is suspect."""


def decide(candidate: Marks, serving: Marks, baseline: Baseline | None, *, guards_labels: bool = True) -> Decision:
    new, old = by_label(candidate.values()), by_label(serving.values())
    scores = f"F1 {overall_f1(new):.1f} against the serving {overall_f1(old):.1f}, on {len(serving)} held-out documents"
    is_better = overall_f1(new) > overall_f1(old)
    harmed = next(_harmed(old, new, _LABEL_DROP), None) if guards_labels and is_better else None
    best = candidate if is_better and not harmed else serving
    if suspicion := baseline and next(_suspicions(best, baseline, guards_labels), None):
        return Decision(False, f"{scores}, but {suspicion}. {_ADVICE}", None)
    if not is_better:
        objection = ", which is no better"
    elif harmed:
        objection = f", but {harmed}"
    else:
        objection = _check_significance(candidate, serving)
    return Decision(not objection, f"{scores}{objection}.", _renewed(baseline, serving if objection else candidate))


def _check_significance(candidate: Marks, serving: Marks) -> str:
    """Return the objection to a gain that may be chance, or an empty string."""
    if len(serving) < MIN_DOCUMENT_COUNT:
        return f", but it takes {MIN_DOCUMENT_COUNT} to tell a gain from chance; annotate more documents"
    p_value = compute_p_value([(_total(candidate[key]), _total(serving[key])) for key in sorted(serving)])
    return "" if p_value <= SIGNIFICANCE_LEVEL else f", which may be chance (p = {p_value:.2f})"


def _is_worse(old: Counts, new: Counts, points: float) -> bool:
    """On few annotations F1 jumps with every miss, so the errors must also grow by more than chance."""
    return old.f1 - new.f1 > points and new.errors - old.errors > sqrt(new.errors + old.errors)


def _harmed(old: ByLabel, new: ByLabel, points: float) -> Iterator[str]:
    """A rare label hardly moves the total."""
    for label, before in old.items():
        if before.annotated and ((before.right >= 3 and not new[label].right) or _is_worse(before, new[label], points)):
            yield f"{label!r} falls from {before.f1:.1f} to {new[label].f1:.1f}"


def _suspicions(marks: Marks, baseline: Baseline, guards_labels: bool) -> Iterator[str]:
    """Corrupt labels spoil both models, and the held-out documents too. Only the older data can show them up."""
    unchanged = marks.keys() & baseline.documents.keys()
    then, now = (
        by_label((source[key] for key in unchanged), baseline.labels) for source in (baseline.documents, marks)
    )
    fresh = by_label((marks[key] for key in marks.keys() - unchanged), baseline.labels)
    all_then, all_now = (by_label(source.values(), baseline.labels) for source in (baseline.documents, marks))

    def suffice(*parts: ByLabel) -> bool:
        return all(_total(part).annotated >= FEWEST_ANNOTATIONS for part in parts)

    where = f"on the {len(unchanged)} that have not changed"
    if suffice(then) and _is_worse(_total(then), _total(now), _UNCHANGED_DROP):
        yield f"an earlier run scored {overall_f1(then):.1f} {where}, and the best model now {overall_f1(now):.1f}"
    if suffice(all_then, all_now) and overall_f1(all_then) - overall_f1(all_now) > _OVERALL_DROP + _noise(
        all_then, all_now
    ):
        yield f"an earlier run scored {overall_f1(all_then):.1f}, and the best model now {overall_f1(all_now):.1f}"
    if suffice(now, fresh) and abs(overall_f1(now) - overall_f1(fresh)) > _GULF + _noise(now, fresh):
        yield f"the best model scores {overall_f1(now):.1f} {where}, and {overall_f1(fresh):.1f} on the others"
    for harm in _harmed(then, now, _GULF) if guards_labels else ():
        yield f"since an earlier run, {harm} {where}"


def _noise(*parts: ByLabel) -> float:
    """The standard error of a difference in F1 between different documents, as if each were a share."""
    return sqrt(sum(total.f1 * (100 - total.f1) / total.annotated for total in map(_total, parts)))


def _renewed(baseline: Baseline | None, marks: Marks) -> Baseline:
    """Unchanged documents keep a better earlier score, or corruption could creep in a little each night."""
    labels = sorted(label for label, counts in by_label(marks.values()).items() if counts.annotated)
    if baseline:
        earlier = {key: counts for key, counts in baseline.documents.items() if key in marks}
        if overall_f1(by_label(earlier.values(), baseline.labels)) > overall_f1(
            by_label((marks[key] for key in earlier), baseline.labels)
        ):
            return Baseline(baseline.labels, {**marks, **earlier})
    return Baseline(labels, dict(marks))


def _total(counts: ByLabel) -> Counts:
    return Counts.total(list(counts.values()))
