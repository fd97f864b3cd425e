"""When a missing annotation means "nothing here". The vote and training both go by these rules.

A gap counts only in text that was read (`coverage.read_parts`), for a label that is not pending, in work that is
thorough and not in hand. The rules weigh a document's annotations against its *known mentions*. In training those are
occurrences of the project's annotated terms; in the vote they are the colleagues' annotations.
"""

from bisect import bisect_right
from collections.abc import Collection, Set

from recommender.documents import Annotation, Document

THOROUGH_EVIDENCE = 4
"""What `weigh_thoroughness` must reach for one document to count as thorough, with nothing else known."""

SAMPLING_SHARE = 0.25
"""From this share of sampled documents on, sampling is the way of working, and others look thorough by chance."""

SINGLE_LABEL_PASS_COUNT = 3
"""From this many annotations of one label and none of another, the annotator is doing one label at a time."""


def weigh_thoroughness(marked_count: int, confirmed_count: int, annotation_count: int, missed_count: int) -> int:
    """Return the evidence that a text was read word by word, and not sampled as active learning does.

    `marked_count` mentions are annotated, `confirmed_count` of them are known from elsewhere too, and `missed_count`
    known mentions were passed over.
    """
    return marked_count + confirmed_count + annotation_count // 3 - 3 * missed_count


def is_dense(document: Document, annotations: Collection[Annotation]) -> bool:
    """Whether, up to the last of `annotations`, most sentences have one and they average at least one."""
    starts = [begin for begin, _ in document.sentences]
    touched = {bisect_right(starts, annotation.begin) for annotation in annotations}
    sentence_count = max(touched)
    return len(touched) >= 0.6 * sentence_count and len(annotations) >= sentence_count


def misses_few(missed_count: int, annotation_count: int) -> bool:
    """Whether so few known mentions were passed over that they are slips."""
    return 10 * missed_count <= annotation_count


def find_pending_labels(labels: Set[str], used: Set[str], annotation_count: int, skipped: Set[str]) -> set[str]:
    """Return those of `labels` that are still to do in a document with `annotation_count` annotations.

    `used` are the labels that it has, and `skipped` those whose known mentions were passed over.
    """
    is_single_label_pass = len(used) == 1 and annotation_count >= SINGLE_LABEL_PASS_COUNT
    return {label for label in labels - used if is_single_label_pass or label in skipped}
