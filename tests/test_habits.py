"""No way of working may teach the model that the rest of the text is empty."""

import pytest
from msgspec.structs import replace

from recommender.documents import Annotation
from recommender.model.suggesting import suggest
from recommender.model.units import Units
from recommender.tasks import Shape
from tests import toy
from trainer.evaluation import evaluate
from trainer.fitting import fit
from trainer.lessons.habits import estimate_omissions
from trainer.lessons.lesson import Lesson

SPANS = Shape()
DOCUMENTS, UNSEEN = toy.corpus(24, sentences=6), toy.corpus(5, seed=1)

HABITS = {
    "one label at a time": lambda n, d: [s for s in d.spans if s.label == ("Drug", "Disease")[n % 2]],
    "single spans after two whole documents": lambda n, d: d.spans if n < 2 else [d.spans[n % len(d.spans)]],
    "single spans only": lambda n, d: [d.spans[n % len(d.spans)]],
}


@pytest.mark.parametrize("habit", HABITS)
def test_recall_survives(encoder, habit):
    documents = [SPANS.with_annotations(d, HABITS[habit](n, d)) for n, d in enumerate(DOCUMENTS)]
    tally = evaluate(fit(Lesson(documents, SPANS, encoder)), encoder, UNSEEN)
    assert tally.right.total() >= 0.9 * tally.annotated.total()
    assert tally.f1 > 85


@pytest.mark.parametrize("synced", [False, True])
def test_a_term_accepted_all_over_a_document_is_not_taken_for_thorough_work(synced):
    by_hand = [replace(document, complete=synced) for document in DOCUMENTS[:3]]
    sampled = [SPANS.with_annotations(document, document.spans[-1:]) for document in DOCUMENTS[3:]]
    pile = toy.document(" ".join(f"Here xenon treats illness {number}." for number in range(9)))
    pile = replace(pile, spans=tuple(Annotation(t, "Drug") for t in pile.tokens if pile.quote(t) == "xenon"))
    omissions = estimate_omissions([Units(document, "tokens") for document in [*by_hand, pile, *sampled]])
    assert omissions[:4] == [{}, {}, {}, {"Drug": 1, "Disease": 1}]


def test_accepting_out_of_order_keeps_the_suggestions_above(encoder):
    text = "Here zinc causes gout. Here iron treats cough. Here aspirin causes fever. Here heparin treats rash."
    accepted = [("aspirin", "Drug"), ("fever", "Disease"), ("heparin", "Drug"), ("rash", "Disease")]
    opened = toy.document(text, accepted, in_hand=True)
    suggestions, _ = suggest(fit(Lesson([*DOCUMENTS[:6], opened], SPANS, encoder)), encoder, opened)
    assert [opened.quote(s.annotation.position) for s in suggestions] == ["zinc", "gout", "iron", "cough"]


def test_a_corrected_label_is_not_suggested_the_old_way(encoder):
    text = "Here aspirin causes fever. Here aspirin treats rash."
    corrected = replace(toy.document(text), spans=(Annotation((5, 12), "Disease"),))
    for taught in (DOCUMENTS[:6], [*DOCUMENTS[:6], corrected]):
        suggestions, _ = suggest(fit(Lesson(taught, SPANS, encoder)), encoder, corrected)
        assert [s.annotation.label for s in suggestions if s.annotation.position == (32, 39)] == ["Disease"]
