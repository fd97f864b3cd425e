"""What the status says about a task's labels."""

from recommender.day_one.labels import listed
from recommender.documents import UNLABELLED_NAME
from recommender.labels import get_linking_reason, match_spellings
from recommender.store.store import Store
from recommender.store.tagsets import load_tagset
from recommender.store.tasks import Task


def describe_tagset_mismatch(store: Store, task: Task) -> str | None:
    """Return why the task's model suggests nothing, if its tagset has none of the trained labels."""
    labels, tagset = _get_label_counts(task), load_tagset(store.database, task.id)
    if not (labels and tagset) or match_spellings(labels, tagset):
        return None
    return (
        f"None of the annotated labels ({listed(labels)}) is in the feature's tagset ({listed(tagset)}); "
        "add them to the tagset, or annotate with its tags."
    )


def describe_concept_linking(store: Store, task: Task) -> str | None:
    """Return why the task's labels come from the linker and not from a classifier, if they do."""
    if task.model is None or task.shape.relational:
        return None
    has_vocabulary = store.vocabulary_path(task.id).exists()
    reason = "it has a vocabulary" if has_vocabulary else get_linking_reason(_get_label_counts(task))
    return reason and (
        f"This feature is treated as concepts, because {reason}. "
        "A mention gets the value of the known name that is spelled most alike, whatever its context."
    )


def _get_label_counts(task: Task) -> dict[str, int]:
    return (
        {label: count for label, count in task.model.labels.items() if label != UNLABELLED_NAME} if task.model else {}
    )
