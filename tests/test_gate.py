"""The gate's rules, and whole nightly runs without a server."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from recommender.folds import HELD_OUT_FOLD, assign_folds, get_fold
from recommender.jobs import Assignment
from recommender.model.encoder.tuned import load_tuned
from recommender.store.records import Counts
from recommender.tasks import Shape
from tests import toy
from tests.test_nightly import TAUGHT, distant_cues
from trainer.fine_tuning import learn
from trainer.nightly.gate import decide
from trainer.nightly.night import retrain


def marks(prefix="a", **labels):
    """Each label has its right, suggested and annotated counts, which are spread evenly over five documents."""
    return {
        f"{prefix}{index}": {
            label: Counts(*(len(range(index, count, 5)) for count in counts)) for label, counts in labels.items()
        }
        for index in range(5)
    }


def simulate_promotion_rate(document_count, annotation_count, candidate_recall, serving_recall=0.7, trial_count=200):
    """Each model finds all occurrences of a term or none, and half of the terms get the same result from both."""
    generator, promotion_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        candidate, serving = {}, {}
        for key in map(str, range(document_count)):
            occurrences = generator.geometric(0.5, 1 + generator.poisson(annotation_count / 2 - 1))
            common, is_common = generator.random((2, len(occurrences))), generator.random(len(occurrences)) < 0.5
            for scores, recall in ((candidate, candidate_recall), (serving, serving_recall)):
                draws = np.where(is_common, common, generator.random(common.shape))
                right, spurious = int(occurrences @ (draws[0] < recall)), int(occurrences @ (draws[1] > recall))
                scores[key] = {"x": Counts(right, right + spurious, int(occurrences.sum()))}
        promotion_count += decide(candidate, serving, None).promote
    return promotion_count / trial_count


@pytest.mark.parametrize(("document_count", "annotation_count"), [(2, 20), (3, 20), (5, 20), (8, 100), (30, 2)])
def test_gate_promotes_at_most_one_in_ten_candidates_that_are_no_better(document_count, annotation_count):
    assert simulate_promotion_rate(document_count, annotation_count, candidate_recall=0.7) <= 0.1


@pytest.mark.parametrize(("document_count", "min_rate"), [(3, 0.4), (5, 0.75)])
def test_gate_promotes_a_much_better_candidate_in_a_small_project(document_count, min_rate):
    assert simulate_promotion_rate(document_count, 20, candidate_recall=0.9) >= min_rate


def test_gate_keeps_the_serving_model_when_the_gain_is_in_one_document():
    serving = marks(x=(50, 100, 100))
    candidate = serving | {"a0": {"x": Counts(20, 20, 20)}}
    decision = decide(candidate, serving, None)
    assert not decision.promote and "may be chance (p = 0.50)" in decision.reason
    assert decision.baseline.documents == serving
    decision = decide({"a0": candidate["a0"]}, {"a0": serving["a0"]}, None)
    assert not decision.promote and "annotate more documents" in decision.reason


SERVING = marks(common=(160, 200, 200), rare=(6, 7, 8))


@pytest.mark.parametrize(
    ("common", "rare", "promoted"),
    [
        ((180, 200, 200), (6, 7, 8), True),
        ((180, 200, 200), (5, 7, 8), True),
        ((160, 200, 200), (6, 7, 8), False),
        ((150, 200, 200), (8, 8, 8), False),
        ((180, 200, 200), (0, 0, 8), False),
        ((180, 200, 200), (2, 6, 8), False),
    ],
)
def test_a_candidate_must_be_better_and_spare_the_rare_label(common, rare, promoted):
    decision = decide(marks(common=common, rare=rare), SERVING, None)
    assert decision.promote == promoted
    assert ("'rare' falls from 80.0" in decision.reason) == (rare[0] < 5)


def test_data_that_contradicts_the_earlier_data_fails_even_a_winner():
    baseline = decide(SERVING, SERVING, None).baseline
    serving = marks(common=(100, 200, 200), rare=(6, 7, 8)) | marks("b", common=(300, 400, 400))
    candidate = marks(common=(120, 200, 200), rare=(6, 7, 8)) | marks("b", common=(380, 400, 400))
    assert decide(candidate, serving, None).promote
    promote, reason, next_baseline = decide(candidate, serving, baseline)
    assert (promote, next_baseline) == (False, None)
    assert "scored 80.0 on the 5 that have not changed" in reason and "--trust-data" in reason


def test_a_new_label_in_old_documents_is_no_contradiction():
    baseline = decide(SERVING, SERVING, None).baseline
    candidate = marks(common=(190, 200, 200), rare=(6, 7, 8), new=(0, 90, 0)) | marks("b", new=(300, 300, 300))
    assert decide(candidate, SERVING | marks("b", new=(100, 300, 300)), baseline).promote


def test_a_bad_batch_fails_although_fine_tuning_gains_more_than_it_costs():
    baseline = decide(poor := marks(x=(12, 30, 30)), poor, None).baseline
    decision = decide(marks(x=(29, 30, 30)) | marks("b", x=(1, 12, 12)), poor | marks("b", x=(5, 12, 12)), baseline)
    assert not decision.promote and "and 8.3 on the others" in decision.reason


def test_a_corrupted_rare_label_fails_and_so_does_a_slow_slide():
    baseline = decide(SERVING, SERVING, None).baseline
    spoiled = decide(
        marks(common=(170, 200, 200), rare=(0, 7, 8)), marks(common=(160, 200, 200), rare=(0, 7, 8)), baseline
    )
    assert not spoiled.promote and "'rare' falls" in spoiled.reason
    promoted = []
    for right in range(156, 130, -4):
        decision = decide(*(marks(common=(n, 200, 200), rare=(6, 7, 8)) for n in (right, right - 5)), baseline)
        baseline = decision.baseline or baseline
        promoted.append(decision.promote)
    assert promoted == [True] + [False] * 6


def test_one_more_miss_on_a_few_old_documents_is_chance():
    baseline = decide(few := marks(x=(13, 15, 15)), few, None).baseline
    assert decide(
        marks(x=(12, 14, 15)) | marks("b", x=(95, 100, 100)), few | marks("b", x=(70, 100, 100)), baseline
    ).promote


@pytest.fixture
def night(tiny_encoder, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("trainer.fitting._FEWEST_STEPS", 40)

    def run(documents, serving=None, **changes):
        job = Assignment(
            attempt=1,
            failures=0,
            shape=Shape(),
            documents=documents,
            joint_documents=None,
            unannotated=[],
            encoder=str(tiny_encoder),
            serving_is_tuned=bool(serving),
            has_vocabulary=False,
            model="span",
            weighting=None,
            epochs=12,
            learning_rate=3e-3,
            cpu_minutes=60,
            student_layers=None,
            trained_already=None,
            baseline=None,
        )
        return retrain(replace(job, **changes), serving, None, tmp_path_factory.mktemp("night"), lambda detail: None)

    return run


def relabelled(documents, choose):
    return [replace(d, spans=tuple(s._replace(label=choose(s.label)) for s in d.spans)) for d in documents]


def test_corrupted_labels_fail_the_gate(night):
    clean = night(TAUGHT)
    assert clean.promote
    assert clean.record.trained_documents + clean.record.held_out_documents == len(TAUGHT)
    swapped = relabelled(distant_cues(60, seed=2), {"CAUSES": "TREATS", "TREATS": "CAUSES"}.get)
    chooser = random.Random(0)
    shuffled = relabelled(TAUGHT, lambda _: chooser.choice(["CAUSES", "TREATS"]))
    for documents in (TAUGHT + swapped, shuffled):
        verdict = night(documents, clean.weights, baseline=clean.record.baseline)
        assert (verdict.promote, verdict.weights) == (False, None)
        assert "--trust-data" in verdict.reason


def test_a_smaller_student_learns_from_unannotated_text_but_not_from_held_out_text(night, tiny_encoder, monkeypatch):
    lessons = []
    monkeypatch.setattr(
        "trainer.nightly.night.learn", lambda documents, *a, **k: lessons.append(documents) or learn(documents, *a, **k)
    )
    extra = distant_cues(60, seed=3)
    unannotated = [replace(document, spans=()) for document in extra + TAUGHT]
    folds = assign_folds(extra + TAUGHT, Shape(), {})
    held_out = {document.text for document in unannotated if get_fold(document, folds) == HELD_OUT_FOLD}
    verdict = night(TAUGHT, student_layers=1, unannotated=unannotated, folds=folds)
    assert verdict.promote and verdict.record.teacher_f1 == 100
    assert load_tuned(str(tiny_encoder), verdict.weights)[0].layers == 1
    guessed = set(lessons[1]) - set(lessons[0])
    assert {replace(d, complete=False, disputed=()) for d in guessed} == {d for d in extra if d.text not in held_out}
    assert held_out.isdisjoint(document.text for document in lessons[0] + lessons[1])


def test_a_budget_cuts_the_judging_and_the_training_short(night):
    verdict = night(TAUGHT, epochs=10**6, cpu_minutes=1e-5)
    assert 10 <= verdict.record.held_out_documents < len(TAUGHT) / 4


def test_a_later_attempt_halves_the_batch_and_a_tagger_leaves_relations_to_our_head(night):
    verdict = night(toy.corpus(30), shape=Shape(relational=True), model="tagger", failures=1, epochs=1)
    assert (verdict.record.settings["model"], verdict.record.settings["batch_size"]) == ("span", 2)
    assert "tagger cannot learn this layer" in verdict.reason
