"""What the server and the jobs in `trainer` say to each other. The server names those jobs and never imports them."""

from typing import Any

from msgspec import Struct
from redis import Redis
from rq import Queue
from rq.serializers import JSONSerializer

from recommender.architectures import Architecture
from recommender.documents import Document
from recommender.store.records import Baseline, Record
from recommender.store.runs import RunState
from recommender.tasks import Shape

LEARNER_MODULE = "trainer.quick.learner"
NIGHTLY_MODULE = "trainer.nightly.job"
NIGHTLY_FUNCTION = f"{NIGHTLY_MODULE}.run_nightly"
QUEUE, COMPARISON_QUEUE = "welt", "welt-compare"

HEARTBEAT_SECONDS = 10
PROGRESS_TIMEOUT_SECONDS = 30 * 60
"""A job that reports no progress for this long is killed. Its longest silent step is the download of an encoder."""

NO_PROXY = {"http": "", "https": "", "all": ""}
"""For each call to the server: a proxy that is set for the model hub must get neither credentials nor texts."""

LEARNER_DIES = "The learner keeps dying on this task; check the server's memory. It tries again after the next change."


def connect_queue(redis_url: str, name: str = QUEUE) -> Queue:
    return Queue(name, Redis.from_url(redis_url, socket_connect_timeout=5), serializer=JSONSerializer)


class UpdateStarted(Struct):
    """A line on the learner's standard output, so that the server can load the encoder meanwhile."""

    task: int
    encoder: str
    tuned_by: int | None


class Assignment(Struct):
    """All that a worker needs for one attempt at a run."""

    attempt: int
    failures: int
    """How many earlier attempts ran out of memory. Each halves the batch size."""
    shape: Shape
    documents: list[Document]
    joint_documents: list[Document] | None
    """For a joint head: those of the span task, with the relations of its relation task."""
    unannotated: list[Document]
    encoder: str
    serving_is_tuned: bool
    has_vocabulary: bool
    model: Architecture
    weighting: str | None
    epochs: int | None
    learning_rate: float | None
    cpu_minutes: float
    student_layers: int | None
    trained_already: dict[str, Any] | None
    """The settings of a joint candidate that the span task's run has trained on this very data."""
    baseline: Baseline | None
    folds: dict[str, int] = {}
    """The stored fold of each text that may be trained on, by its digest."""
    encoder_revision: str | None = None
    precision: int | None = None
    """The `Precision` in which the server runs encoders, and so the gate must too."""


class Report(Struct):
    state: RunState
    detail: str
    record: Record | None = None
    is_out_of_memory: bool = False
