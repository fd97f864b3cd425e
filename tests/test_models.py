"""A tiny model must learn every kind of annotation."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from recommender.documents import Annotation, Document
from recommender.errors import WeltError
from recommender.model.candidates import Geometry
from recommender.model.lexicon import Lexicon
from recommender.model.linking import Vocabulary
from recommender.model.model import Model
from recommender.model.pairs import pairs
from recommender.model.suggesting import suggest
from recommender.model.units import Units
from recommender.segmentation import find_sentences, find_tokens
from recommender.tasks import Shape
from tests import toy
from trainer.evaluation import evaluate
from trainer.fitting import fit, refresh
from trainer.lessons.lesson import Lesson

SPANS, RELATIONS = Shape(), Shape(relational=True)


@pytest.fixture(scope="module")
def learn(encoder):
    return lambda documents, shape=SPANS, **options: fit(Lesson(documents, shape, encoder, **options))


@pytest.fixture(scope="module")
def guess(encoder):
    """What a model suggests for a document once its annotations are taken away."""

    def guess(model, document, keep=()):
        suggestions, _ = suggest(model, encoder, model.card.shape.with_annotations(document, keep))
        return tuple(suggestion.annotation for suggestion in suggestions)

    return guess


@pytest.fixture(scope="module")
def entities(learn):
    return learn(toy.corpus(12))


def with_spans(documents, make):
    return [SPANS.with_annotations(document, make(document)) for document in documents]


def clauses(document):
    return zip(document.spans[::2], document.spans[1::2], strict=True)


KINDS = {
    "nested": (SPANS, lambda d: [*d.spans, *(Annotation((a.begin, b.end), "Clause") for a, b in clauses(d))]),
    "stacked": (SPANS, lambda d: [*d.spans, *(Annotation(drug.position, "Oral") for drug, _ in clauses(d))]),
    "unlabelled": (SPANS, lambda d: [Annotation(span.position, "") for span in d.spans]),
    "across sentences": (Shape(cross_sentence=True), lambda d: [Annotation((d.sentences[1][0], d.spans[0].end), "X")]),
    "inside tokens": (
        Shape(anchoring="characters"),
        lambda d: [Annotation((a.end - 2, a.end), "X") for a, _ in clauses(d)],
    ),
    "sentences": (
        Shape(anchoring="sentences"),
        lambda d: [Annotation(s, "Finding" if "Here" in d.text[slice(*s)] else "Other") for s in d.sentences[1:]],
    ),
    "every token": (
        Shape(anchoring="singleToken"),
        lambda d: [Annotation(t, "WORD" if d.text[t[0]].isalpha() else "OTHER") for t in d.tokens],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_learns_each_kind_of_span(learn, encoder, kind):
    shape, make = KINDS[kind]
    model = learn(with_spans(toy.corpus(20), make), shape)
    assert evaluate(model, encoder, with_spans(toy.corpus(5, seed=1), make)).f1 > 90


def test_learns_spans_longer_than_a_window(learn, guess):
    def quoted(seed):
        words = " ".join(random.Random(seed).choices(toy.DISEASES, k=100 + 10 * seed))
        return toy.document(f"We wrote [ {words} ] down.", [(f"[ {words} ]", "Quote")])

    assert guess(learn([quoted(seed) for seed in range(8)]), quoted(9)) == quoted(9).spans


def test_learns_relations_across_sentences_only_where_the_layer_allows(learn, guess):
    def report(drug, disease):
        text = f"We gave {drug}. Nobody came back. Then {disease} began."
        return toy.document(text, [(drug, "Drug"), (disease, "Disease")], [(drug, disease, "causes")])

    reports = [report(drug, disease) for drug in toy.DRUGS[:3] for disease in toy.DISEASES[:3]]
    unseen = report("lithium", "rash")
    assert guess(learn(reports, Shape(relational=True, cross_sentence=True)), unseen) == unseen.relations
    assert guess(learn(reports + toy.corpus(5), RELATIONS), unseen) == ()


def test_a_pair_counts_the_endpoints_like_its_own():
    drugs, diseases = ["aspirin", "lithium", "heparin"], ["rash", "fever"]
    spans = [(drug, "Drug") for drug in drugs] + [(disease, "Disease") for disease in diseases]
    document = toy.document("We gave aspirin and lithium for rash and fever. Then came heparin.", spans)
    found = pairs(Units(document, "tokens"), Geometry("tokens", 32, 0))
    counts = {
        (document.quote(tuple(position[:2])), document.quote(tuple(position[2:]))): traits[-5:]
        for position, traits in zip(found.positions.tolist(), found.traits.tolist(), strict=True)
    }
    assert counts["aspirin", "rash"] == [2, 1, 0, 2, 2]
    assert counts["fever", "lithium"] == [-2, 1, 0, 2, 2]


@pytest.mark.parametrize("repeat_rate", [0.2, 0.38, 0.8])
def test_a_new_term_is_repeated_whatever_the_cut_and_the_repeat_rate(entities, encoder, repeat_rate):
    card = entities.card
    card = replace(card, calibration=replace(card.calibration, cut=0.45), lexicon=Lexicon(repeat_rate=repeat_rate))
    opened = replace(toy.document("Here zinc causes gout. Here zinc treats rash."), spans=(Annotation((5, 9), "Drug"),))
    suggestions, _ = suggest(Model(card, entities.head), encoder, opened)
    assert Annotation((28, 32), "Drug") in [suggestion.annotation for suggestion in suggestions]


def test_unread_text_teaches_nothing(learn, encoder):
    def top_only(document):
        return document.spans[:4]

    documents = with_spans(toy.corpus(20, sentences=10), top_only)
    assert evaluate(learn(documents), encoder, toy.corpus(5, seed=1)).f1 > 95
    vouched_for = [replace(document, complete=True) for document in documents]
    assert evaluate(learn(vouched_for), encoder, toy.corpus(5, seed=1, sentences=10)).f1 < 70


def test_fills_an_empty_feature_and_repeats_nothing_that_is_there(entities, guess):
    (document,) = toy.corpus(1, seed=1)
    empty, wrong, right, *rest = document.spans
    kept = [Annotation(empty.position, ""), Annotation(wrong.position, "Drug"), right]
    suggested = {annotation.position: annotation for annotation in guess(entities, document, keep=kept)}
    assert suggested.keys() == {span.position for span in (empty, *rest)}
    assert suggested[empty.position] == empty


def test_a_flag_that_is_mostly_set_is_not_suggested_where_it_never_is(learn, guess):
    def flags(document):
        return [s._replace(label="" if document.quote(s.position) == "lithium" else "true") for s in document.spans]

    question = toy.document("Here lithium causes fever.", [("lithium", ""), ("fever", "")])
    suggested = guess(learn(with_spans(toy.corpus(20), flags)), question, keep=question.spans)
    assert suggested == (Annotation(toy.offsets(question.text, "fever"), "true"),)


def test_rejecting_each_label_in_unread_text_leaves_none(learn, guess):
    unread = toy.document("Here zinc causes gout.")
    rejected = replace(unread, rejected=tuple(Annotation((5, 9), label) for label in ("Disease", "Drug")))
    assert (5, 9) in dict(guess(learn(toy.corpus(12)), unread))
    assert (5, 9) not in dict(guess(learn([*toy.corpus(12), rejected]), unread))


def test_one_far_relation_does_not_widen_every_search(encoder):
    (book,) = toy.corpus(1, sentences=300)
    far = Annotation(book.spans[0].position + book.spans[-1].position, "causes")
    lesson = Lesson([replace(book, relations=(*book.relations, far))], Shape(True, cross_sentence=True), encoder)
    assert lesson.geometry.sentences == 0


def test_a_refresh_learns_one_more_term_and_keeps_the_rest(entities, encoder, guess):
    news = toy.document("We wrote cough down.", [("cough", "Disease")])
    assert guess(entities, news) == ()
    model = refresh(entities, Lesson([*toy.corpus(12), news], SPANS, encoder), {news: ()})
    assert guess(model, news) == news.spans
    assert evaluate(model, encoder, toy.corpus(5, seed=1)).f1 == 100


@pytest.mark.parametrize("shape", [SPANS, RELATIONS])
def test_a_saved_model_suggests_the_same(learn, encoder, tmp_path, shape):
    model, question = learn(toy.corpus(8), shape), shape.with_annotations(toy.corpus(1, seed=1, sentences=9)[0], ())
    (tmp_path / "model").write_bytes(model.to_bytes())
    assert suggest(Model.load(tmp_path / "model"), encoder, question) == suggest(model, encoder, question)
    assert suggest(model, encoder, question).suggestions


def test_a_model_calibrated_on_other_evidence_is_not_loaded(entities, tmp_path):
    calibration = replace(entities.card.calibration, presence=(0.0, 1.0))
    (path := tmp_path / "model").write_bytes(Model(replace(entities.card, calibration=calibration)).to_bytes())
    with pytest.raises(WeltError, match="another release"):
        Model.load(path)


def test_names_a_plausible_runner_up(learn, encoder):
    documents = [toy.document(f"{n}. Here zinc works.", [("zinc", "Drug" if n % 3 else "Metal")]) for n in range(30)]
    ((annotation, score, explanation),), _ = suggest(learn(documents), encoder, toy.document("Here zinc works."))
    assert (annotation.label, 0.45 < score < 0.85) == ("Drug", True)
    assert "runner-up Metal 0." in explanation


def test_known_terms_stand_in_for_the_encoder_when_time_runs_out(entities, encoder):
    (book,) = toy.corpus(1, seed=2, sentences=400)
    suggestions, complete = suggest(entities, encoder, replace(book, spans=()), out_of_time=lambda: True)
    assert not complete
    assert tuple(suggestion.annotation for suggestion in suggestions) == book.spans
    assert ["annotated before" in suggestions[at].explanation for at in (0, -1)] == [False, True]


def test_links_concepts_by_spelling_abbreviation_and_vocabulary(learn, guess):
    def identified(document):
        return [Annotation(s.position, f"urn:{document.text[s.begin : s.end]}") for s in document.spans]

    model = learn(with_spans(toy.corpus(12), identified))
    model.vocabulary = Vocabulary([("urn:migraine", "Migraine disorders")])
    text = "Here Renal Failures (RF) and migraine disorder. Later RF."
    question = toy.document(text, [("Renal Failures", ""), ("migraine disorder", ""), ("RF", "")])
    linked = {text[a.begin : a.end]: a.label for a in guess(model, question, keep=question.spans)}
    assert linked == {
        "Renal Failures": "urn:renal failure",
        "RF": "urn:renal failure",
        "migraine disorder": "urn:migraine",
    }


@given(st.lists(st.sampled_from([*toy.DRUGS, " ", ". A", "\n", "💊", "\u200b", "[SEP]", "é", "x" * 300, "(AB)"])))
def test_any_text_gets_flat_suggestions_on_token_edges(entities, encoder, parts):
    text = " ".join(parts)
    document = Document(text, find_sentences(text), find_tokens(text))
    suggestions, complete = suggest(entities, encoder, document)
    edges = [offset for suggestion in suggestions for offset in suggestion.annotation.position]
    assert complete
    assert edges == sorted(edges)
    assert set(edges) <= {offset for token in document.tokens for offset in token}
