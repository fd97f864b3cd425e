"""The gate judges a model as the server will run it."""

import pytest

from recommender.jobs import Assignment
from recommender.model.encoder.int8 import int8_available
from recommender.model.encoder.precision import Precision
from recommender.tasks import Shape
from tests import toy
from trainer.evaluation import evaluate
from trainer.nightly.night import retrain


@pytest.mark.parametrize("precision", [Precision.FULL, *[Precision.INT8] * int8_available()])
def test_gate_scores_both_models_in_server_precision(tiny_encoder, tmp_path, monkeypatch, precision):
    scored_encoders = set()

    def record_encoder(model, encoder, documents):
        scored_encoders.add(encoder)
        return evaluate(model, encoder, documents)

    monkeypatch.setattr("trainer.nightly.night.evaluate", record_encoder)
    monkeypatch.setattr("trainer.fitting._steps", lambda examples: 2)

    job = Assignment(
        attempt=1,
        failures=0,
        shape=Shape(),
        documents=toy.corpus(16),
        unannotated=[],
        encoder=str(tiny_encoder),
        serving_is_tuned=False,
        has_vocabulary=False,
        model="span",
        epochs=1,
        cpu_minutes=60,
        baseline=None,
        precision=precision,
        joint_documents=None,
        weighting=None,
        learning_rate=None,
        student_layers=None,
        trained_already=None,
    )
    retrain(job, None, None, tmp_path, lambda detail: None)
    assert [encoder.precision for encoder in scored_encoders] == [precision, precision]
