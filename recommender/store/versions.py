"""A task's versions: the pretrained encoder, and each one that a nightly run fine-tuned."""

from msgspec import Struct

from recommender.errors import WeltError
from recommender.store.runs import Run, RunState
from recommender.store.store import Store
from recommender.store.tasks import Task

PRETRAINED = 0
"""The number of the version that every task starts with. Any other has its run's."""


class Version(Struct, frozen=True):
    run: Run
    serves: bool
    available: bool
    """Whether the task can go back to it."""


def history(store: Store, task: Task) -> list[Version]:
    """Every run, the latest first."""
    serving = task.model.tuned_by if task.model else None
    return [Version(run, run.id == serving, _is_available(store, task, run)) for run in store.runs.of_task(task.id)]


def roll_back(store: Store, task: Task, number: int | None = None) -> int:
    """To the version before the chosen one, unless another is named. A pinned task stays pinned, to that."""
    available = [version.run.id for version in history(store, task) if version.available] + [PRETRAINED]
    if number is None and task.chosen is None:
        raise WeltError(f"{task.key} uses the pretrained encoder, and there is nothing before that.")
    if number is None:
        number = next(earlier for earlier in available if earlier < (task.chosen or PRETRAINED))
    if number not in available:
        raise WeltError(f"{task.key} has no version {number} to use; it has {', '.join(map(str, available))}.")
    store.tasks.choose(task.id, number or None)
    store.runs.drop_baseline(task.id)  # It holds the scores of the version that was given up.
    return number


def _is_available(store: Store, task: Task, run: Run) -> bool:
    fits = task.model is None or run.base_encoder == task.model.encoder
    return fits and run.state == RunState.PROMOTED and store.tuned_encoder_path(task.id, run.id).exists()
