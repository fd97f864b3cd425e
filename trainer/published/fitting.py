"""Sets a published head up for training, and calibrates it afterwards."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from msgspec.structs import replace

from recommender.architectures import JOINT, Published
from recommender.coverage import read_parts
from recommender.documents import Document
from recommender.errors import WeltError
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.pretrained import Encoder, Encodes
from recommender.model.published.card import UNCALIBRATED, PublishedCard, Scaling
from recommender.model.published.model import PublishedModel, log_odds
from recommender.model.units import AlignedUnits
from recommender.tasks import Shape
from trainer.calibration import Outcomes, fit_logistic
from trainer.measures.matching import in_one_order
from trainer.published.examples import make_examples, survey_labels
from trainer.published.objective import PublishedObjective
from trainer.published.spert import SpertObjective
from trainer.published.table import TableObjective
from trainer.published.tagging import ConnerObjective, TaggerObjective
from trainer.recipe import Recipe

_OBJECTIVES: dict[str, type[PublishedObjective]] = {
    "tagger": TaggerObjective,
    "conner": ConnerObjective,
    "spert": SpertObjective,
    "aspert": SpertObjective,
    "tablert-cnn": TableObjective,
}
_MOST_LABELS = 256
_LEEWAY = (1.0, 0.3)


class NothingToLearnError(WeltError):
    pass


def prepare_published(
    documents: Sequence[Document], encoder: Encoder | FrozenEncoder, recipe: Recipe
) -> tuple[PublishedModel, PublishedObjective]:
    """An untrained model, and the objective that trains it."""
    card = PublishedCard(
        architecture=cast(Published, recipe.model),
        span_labels=survey_labels(documents, relational=False),
        relation_labels=survey_labels(documents, relational=True) if recipe.model in JOINT else (),
        width=encoder.width,
        attention_width=encoder.attention_width,
        symmetric=recipe.symmetric,
        table_layers=recipe.table_layers,
    )
    if (count := max(len(card.span_labels), len(card.relation_labels))) > _MOST_LABELS:
        raise NothingToLearnError(f"{recipe.model} takes up to {_MOST_LABELS} labels, not {count:,}; choose span.")
    examples = make_examples(documents, encoder, card)
    if not any(example.spans for example in examples):
        raise NothingToLearnError(f"{recipe.model} needs sentences that are fully annotated, and there are none.")
    torch.manual_seed(recipe.seed)
    model = PublishedModel(card)
    return model, _OBJECTIVES[recipe.model](model, encoder, examples, recipe)


def calibrate_published(model: PublishedModel, encoder: Encodes, held_out: Sequence[Document]) -> PublishedModel:
    def scaling(shape: Shape) -> Scaling:
        probabilities, is_right = [], []
        for document in held_out:
            truth, read = in_one_order(shape.annotations(document), symmetric), read_parts(document, shape)
            for found, _ in model.find(encoder, AlignedUnits(document, "tokens", encoder), relational=shape.relational):
                judged = [annotation for annotation in found if read.covers(annotation.begin, annotation.end)]
                probabilities += [found[annotation] for annotation in judged]
                is_right += [annotation in truth for annotation in judged]
        ones = np.ones(len(is_right))
        outcomes = Outcomes(np.column_stack([ones, log_odds(probabilities)]), np.array(is_right, bool), ones, 0 * ones)
        return fit_logistic([outcomes], UNCALIBRATED, _LEEWAY)

    symmetric = set(model.card.symmetric)
    card = replace(model.card, span_scaling=scaling(Shape()), relation_scaling=scaling(Shape(relational=True)))
    return PublishedModel(card, model.head)
