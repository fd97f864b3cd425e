"""Trains any architecture by a recipe. `welt train` and the nightly job both come through here."""

import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import NamedTuple

from recommender.documents import Document
from recommender.model.encoder.device import select_device
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.reading import Reading
from recommender.model.encoder.tuned import load_tuned, tuned_to_bytes
from recommender.model.model import Model
from recommender.model.published.model import PublishedModel
from recommender.store.cache import BlobCache
from recommender.tasks import Shape
from trainer.checkpoint import Checkpoint
from trainer.fitting import train_afresh
from trainer.lessons.lesson import Lesson
from trainer.loop import Objective, train
from trainer.objective import OwnObjective
from trainer.published.fitting import NothingToLearnError, prepare_published
from trainer.recipe import Recipe

logger = logging.getLogger(__name__)

_WARMING_UNITS = 20_000


class Learned(NamedTuple):
    encoder: Encoder | FrozenEncoder
    published: PublishedModel | None
    own: list[Model]

    def encoder_file(self) -> bytes:
        return tuned_to_bytes(self.encoder, self.published)


def learn(
    documents: Sequence[Document],
    shapes: Sequence[Shape],
    recipe: Recipe,
    cache: BlobCache,
    *,
    has_vocabulary: bool = False,
    start: Path | None = None,
    revision: str | None = None,
    seconds_left: Callable[[], float] = lambda: inf,
    on_step: Callable[[float], None] = lambda progress: None,
    checkpoint: Checkpoint | None = None,
) -> Learned:
    """`shapes` are the tasks of our own heads. `start` is the file of a fine-tuned encoder to set out from."""
    source = str(recipe.encoder), start, recipe.reading
    encoder: Encoder | FrozenEncoder
    if recipe.frozen:
        encoder = _frozen(*source, revision, cache)
    else:
        encoder = load_tuned(*source, revision=revision)[0].to(select_device().device)
    published, own = None, []
    objective: Objective
    if recipe.model == "span":
        frozen = _frozen(*source, revision, cache)
        lessons = [
            Lesson(documents, s, frozen, has_vocabulary=has_vocabulary, weighting=recipe.weights) for s in shapes
        ]
        if not (lessons := [lesson for lesson in lessons if lesson.count_annotations()]):
            raise NothingToLearnError("No annotation covers a token, so there is nothing to learn; check the offsets.")
        if any(lesson.links for lesson in lessons):
            logger.warning("The labels are IRIs, or too many or too rare to classify, so they are linked by spelling.")
        own = [_warm_head(lesson, recipe.seed) for lesson in lessons]
        objective = OwnObjective(encoder, *zip(own, (lesson.examples() for lesson in lessons), strict=True))
    else:
        published, objective = prepare_published(documents, encoder, recipe)
    train(objective, recipe.schedule(len(objective.sizes), seconds_left()), on_step, checkpoint)
    return Learned(encoder, published, own)


@lru_cache(maxsize=1)
def _frozen(name: str, start: Path | None, reading: Reading, revision: str | None, cache: BlobCache) -> FrozenEncoder:
    """Kept, since a comparison trains over the same one many times."""
    return FrozenEncoder(load_tuned(name, start, reading, revision=revision)[0], cache)


def _warm_head(lesson: Lesson, seed: int) -> Model:
    """Fitted to the pretrained encoder on a sample, since a random head's first gradients would damage it."""
    sample = lesson.units[:: -(-sum(map(len, lesson.units)) // _WARMING_UNITS)]
    warmed = train_afresh(lesson, sample if lesson.count_annotations(sample) else lesson.units, seed=seed)
    return Model(lesson.card(lesson.units, warmed.card.calibration), warmed.head)
