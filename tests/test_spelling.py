"""Capitals, tagset spellings, Unicode forms and many labels."""

import unicodedata

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from recommender.documents import Annotation
from recommender.model.abbreviations import find_abbreviations
from recommender.model.scoring import find_candidates
from recommender.model.suggesting import suggest, suggest_repeats
from recommender.model.units import AlignedUnits, Units
from recommender.normalization import normalize_text
from recommender.segmentation import find_characters, find_tokens
from recommender.tasks import Shape
from tests import toy
from trainer.fitting import train_afresh
from trainer.lessons.lesson import Lesson

SPANS = Shape()
FLAG = "\U0001f1e9\U0001f1ea"


def decompose(text):
    return unicodedata.normalize("NFD", text)


def annotate_first(text, *spans):
    return SPANS.with_annotations(toy.document(text), (Annotation(toy.offsets(text, s), label) for s, label in spans))


def list_suggestions(document, suggestions):
    return [(document.quote(position), label, round(score, 2)) for (position, label), score, _ in suggestions]


@pytest.fixture(scope="module")
def model(encoder):
    """Half of its diseases are spelled in capitals, as after a change of tagset."""
    documents = toy.corpus(8)
    documents[::2] = [
        replace(d, spans=tuple(s._replace(label=s.label.replace("Disease", "DISEASE")) for s in d.spans))
        for d in documents[::2]
    ]
    documents.append(toy.document("We wrote May down. Here café causes rash.", [("May", "PER"), ("café", "Drug")]))
    lesson = Lesson([replace(document, complete=True) for document in documents], SPANS, encoder)
    return train_afresh(lesson, lesson.units)


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("We met May. She may come, said May.", [("May", "PER")], [("May", "PER", 0.8)]),
        ("May left. She may come, said May.", [("May", "PER")], [("May", "PER", 0.8)]),
        ("May met Ann. She may come.", [("May", "PER"), ("Ann", "PER")], []),
        ("May left. She may come.", [("May", "PER")], [("may", "PER", 0.4)]),
        ("We ate turkey in Turkey.", [("turkey", "Food")], []),
        ("We gave aspirin. Aspirin helped. Note: Aspirin.", [("aspirin", "Drug")], [("Aspirin", "Drug", 0.8)] * 2),
        ("Aspirin and zinc. We gave aspirin.", [("Aspirin", "Drug"), ("zinc", "Drug")], [("aspirin", "Drug", 0.8)]),
        (f"We met José. Then {decompose('José')} left.", [("José", "PER")], [(decompose("José"), "PER", 0.8)]),
    ],
)
def test_a_repeat_must_be_capitalised_as_its_label_usually_is(text, spans, expected):
    document = annotate_first(text, *spans)
    assert list_suggestions(document, suggest_repeats(document, SPANS, None)) == expected


def test_the_projects_annotations_tell_whether_a_sentence_initial_term_is_a_name(model, encoder):
    document = annotate_first(
        "Will came back. Xenon came back. We will. We wrote xenon.", ("Will", "PER"), ("Xenon", "Drug")
    )
    repeats = [s for s in suggest(model, encoder, document).suggestions if "in this document" in s.explanation]
    assert [document.quote(suggestion.annotation.position) for suggestion in repeats] == ["xenon"]


def test_a_verb_does_not_share_the_record_of_a_known_name(model, encoder):
    document = toy.document("We may. We wrote May down.")
    candidates = find_candidates(model, encoder, AlignedUnits(document, "tokens", encoder), wanted=set())
    reliability = dict(zip(map(document.quote, candidates.positions), candidates.evidence[:, 4], strict=True))
    assert (reliability["may"], reliability["May"]) == (0, pytest.approx(2 / 3))


def test_suggestions_take_the_tagsets_spelling_and_the_score_of_all_spellings(model, encoder):
    document = toy.document("Here aspirin causes fever.")
    drug, disease = suggest(model, encoder, document, tagset={"DRUG", "disease"}).suggestions
    assert (drug.annotation, disease.annotation) == (((5, 12), "DRUG"), ((20, 25), "disease"))
    assert disease.score > 0.9 and "runner-up" not in disease.explanation
    document = annotate_first("A rash and a rash.", ("rash", "Disease"))
    assert list_suggestions(document, suggest_repeats(document, SPANS, {"DISEASE"})) == [("rash", "DISEASE", 0.8)]


def test_decomposed_accents_get_the_suggestions_of_composed_ones(model, encoder):
    text = "Here café causes fever. Here Ménière syndrome (MÉS) treats 한글."
    composed, decomposed = toy.document(text), toy.document(decompose(text))
    expected, actual = (
        list_suggestions(d, suggest(model, encoder, d, threshold=0.01).suggestions) for d in (composed, decomposed)
    )
    assert actual == [(decompose(term), label, score) for term, label, score in expected]
    assert ("café", "Drug") in [suggestion[:2] for suggestion in expected]
    assert list(find_abbreviations(decomposed.text)) == [decompose("MÉS")]
    assert (Units(composed, "characters").surfaces == Units(decomposed, "characters").surfaces).all()


@pytest.mark.parametrize("emoji", ["😀", "❤️", "👍🏽", FLAG])
def test_a_word_that_touches_an_emoji_is_encoded_like_one_beside_it(encoder, emoji):
    def describe_word(text):
        units = AlignedUnits(toy.document(text), "tokens", encoder)
        index = units.words.index("aspirin")
        return units.pieces.windows, units.first_piece[index], units.stop_piece[index], units.surfaces[index].tolist()

    assert describe_word(f"Here {emoji}aspirin{emoji} causes") == describe_word(f"Here {emoji} aspirin {emoji} causes")


_TEXTS = st.text(
    ["a", "é", "e", "\u0301", "\u0323", " ", "😀", "\ufe0f", "\u200d", "\u0600", "ᄒ", "ᅡ", *FLAG], max_size=12
)


@given(_TEXTS)
def test_normalized_offsets_run_through_the_source_in_order(text):
    normalized = normalize_text(text)
    offsets = normalized.to_source(np.arange(len(normalized.text) + 1)).tolist()
    assert offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, len(text))
    assert decompose(normalized.text).replace(" ", "") == decompose(text).replace(" ", "")


@given(_TEXTS)
def test_characters_are_grapheme_clusters(text):
    assert find_characters(text) == tuple(match.span() for match in regex.finditer(r"(?=\S)\X", text))


def test_a_long_run_of_flags_is_cut_into_flags():
    """Takes minutes if the time is quadratic."""
    expected = tuple((offset, offset + 2) for offset in range(0, 600_000, 2))
    assert find_tokens(FLAG * 300_000) == find_characters(FLAG * 300_000) == expected


def test_three_hundred_labels_in_regular_use_are_each_a_class(encoder):
    documents = [toy.document("Here zinc and zinc.", [("zinc", f"Type {number}")]) for number in range(300)]
    lesson = Lesson(documents, SPANS, encoder)
    assert (lesson.links, len(lesson.classes)) == (False, 300)
