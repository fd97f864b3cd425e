"""The settings of a training run. Each architecture's defaults are its paper's."""

from math import ceil, inf
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from recommender.architectures import Architecture, parse_weighting
from recommender.errors import WeltError
from recommender.model.encoder.reading import Reading
from recommender.model.published.card import READINGS
from trainer.loop import Schedule
from trainer.weighting import Weighting

_Count = Annotated[int, Meta(ge=1, le=10**6)]
_Rate = Annotated[float, Meta(gt=0, le=1)]
_Share = Annotated[float, Meta(ge=0, lt=1)]

PAPERS_ENCODER = "google-bert/bert-base-cased"


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Make one with `recipe_for`. `docs/training.md` describes each field."""

    model: Architecture
    weighting: str = "welt"
    encoder: str | None = PAPERS_ENCODER
    epochs: _Count = 10
    batch_size: _Count = 8
    learning_rate: _Rate = 5e-5
    head_learning_rate: _Rate = 5e-5
    warm_up: _Share = 0.1
    cosine: bool = False
    weight_decay: _Share = 0.01
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    frozen: bool = False
    layers: _Count | None = None
    symmetric: tuple[str, ...] = ()
    negatives: _Count = 100
    table_layers: Annotated[int, Meta(ge=2, le=8)] = 2
    label_loss: _Share = 0.1
    distill_loss: _Share = 0.001

    def __post_init__(self) -> None:
        parse_weighting(self.weighting, self.model)

    @property
    def weights(self) -> Weighting:
        return Weighting(*parse_weighting(self.weighting, self.model))

    @property
    def reading(self) -> Reading:
        """A frozen encoder's last layer serves its pretraining task, so it is read as our own heads read it."""
        reading = READINGS[self.model]
        return replace(reading, layers=self.layers, mixed=reading.mixed or self.frozen)

    def schedule(self, examples: int, seconds: float = inf) -> Schedule:
        own = self.model == "span"
        return Schedule(
            steps=self.epochs * ceil(examples / self.batch_size),
            batch_examples=self.batch_size,
            head_rate=self.head_learning_rate,
            encoder_rate=self.learning_rate,
            seconds=seconds,
            seed=self.seed,
            warm_up=self.warm_up,
            cosine=self.cosine,
            head_decay=Schedule.head_decay if own else self.weight_decay,
            encoder_decay=self.weight_decay,
            second_moment=Schedule.second_moment if own else 0.999,
            corrects_bias=self.model not in ("spert", "aspert"),
        )


_DEFAULTS: dict[str, dict[str, Any]] = {
    "span": {"encoder": None, "batch_size": 4, "head_learning_rate": 5e-4},
    "tagger": {"warm_up": 0, "weight_decay": 0},
    "conner": {
        "weighting": "none",
        "epochs": 30,
        "batch_size": 6,
        "learning_rate": 3e-5,
        "head_learning_rate": 3e-5,
        "warm_up": 0,
        "weight_decay": 0,
    },
    "spert": {"weighting": "welt-pos-weight", "epochs": 20, "batch_size": 2},
    "aspert": {"weighting": "welt-ner", "epochs": 20, "batch_size": 2, "negatives": 150},
    "tablert-cnn": {"weighting": "welt-nere", "epochs": 30, "head_learning_rate": 1e-3, "warm_up": 0.2},
}
_FROZEN_HEAD_RATE = 2e-3


def recipe_for(model: str = "span", **settings: Any) -> Recipe:
    """Settings that are None take the architecture's default. Values may be given as text."""
    if model not in _DEFAULTS:
        raise WeltError(f"There is no model {model!r}; choose one of {', '.join(_DEFAULTS)}.")
    given = {name: value for name, value in settings.items() if value is not None}
    try:
        recipe = msgspec.convert({"model": model} | _DEFAULTS[model] | given, Recipe, strict=False)
    except msgspec.ValidationError as error:
        raise WeltError(f"A setting is wrong: {error}. docs/training.md lists them all.") from error
    if recipe.frozen and "head_learning_rate" not in given:
        return replace(recipe, head_learning_rate=_FROZEN_HEAD_RATE)
    return recipe
