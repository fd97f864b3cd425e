import subprocess
import sys
import time
from collections import Counter

import lxml.html
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace
from seqeval.metrics import classification_report
from seqeval.metrics.sequence_labeling import get_entities

from recommender.documents import Annotation
from tests import toy
from trainer.measures.attributes import ATTRIBUTES, TrainingCounts
from trainer.measures.faireval import fair_figures
from trainer.measures.html import render
from trainer.measures.linking import score_links
from trainer.measures.scores import Scores, score
from trainer.measures.tally import Tally
from trainer.measures.text import describe

WORDS = toy.document("aa bb cc dd ee ff gg hh")
AWKWARD_LABELS = ["<script>alert(1)</script>", '"><b x="', "$x^2$", "{{ 7 * 7 }}", "疾病", "مرض", "None"]


def words(notation):
    """`A0-2 B3` puts label A on the first three words, and B on the fourth."""
    spans = [Annotation((3 * int(part[1]), 3 * int(part[-1]) + 2), part[0]) for part in notation.split()]
    return replace(WORDS, spans=tuple(spans))


def related(notation, spans="A0 B1 A2"):
    """`r01` is a relation r from the first word to the second."""
    relations = [Annotation(WORDS.tokens[int(a)] + WORDS.tokens[int(b)], label) for label, a, b in notation.split()]
    return replace(words(spans), relations=tuple(relations))


def labelled(labels):
    document = toy.document("word " * len(labels))
    return replace(document, spans=tuple(map(Annotation, document.tokens, labels)))


def outcomes(figures):
    return {name: count for name, count in figures.counts.items() if count}


def cells(confusion):
    return {(cell.gold, cell.predicted): cell.count for cell in confusion}


def test_macro_f1_is_the_mean_of_the_labels_f1():
    tally = Tally(Counter(A=1, B=1), Counter(A=1, B=4), Counter(A=4, B=1))
    assert astuple(tally.of_label("A")) == (100, 25, 40)
    assert astuple(tally.macro) == (62.5, 62.5, 40)
    assert tally.f1 == 40


def test_fair_scores_halve_near_misses():
    figures = fair_figures(Counter(TP=10, FP=1, FN=2, LE=1, BES=1, BEO=1, LBE=1))
    assert astuple(figures.rounded()) == (76.92, 71.43, 74.07)


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [
        ("A0-1", "A0-1", {"TP": 1}),
        ("A0-1", "B0-1", {"LE": 1}),
        ("A0-2", "A1", {"BES": 1}),
        ("A1", "A1-2", {"BEL": 1}),
        ("A0-1", "A1-2", {"BEO": 1}),
        ("A0-1", "B1-2", {"LBE": 1}),
        ("A0", "A1", {"FP": 1, "FN": 1}),
        pytest.param("A0-3", "A0-1 A2-3", {"BES": 2}, id="split"),
        pytest.param("A0-1 A2-3", "A0-3", {"BEL": 2}, id="merged"),
        pytest.param("A0-3", "A0 B1-3", {"BES": 1, "LBE": 1}, id="split between labels"),
        pytest.param("A0-3", "A0-2 A1", {"BES": 1, "FP": 1}, id="tokens are used once"),
        pytest.param("A1-3", "A0-1 A1-2", {"BES": 1, "FP": 1}, id="most shared tokens"),
        pytest.param("A0-3 A2", "A2-3", {"BEL": 1, "BES": 1}, id="short spans first"),
        pytest.param("A0-3 A1", "A0-3", {"TP": 1, "FN": 1}, id="an exact match takes all its tokens"),
        pytest.param("A0-1", "B0-1 A0", {"LE": 1, "FP": 1}, id="labelling before boundaries"),
        pytest.param("A0 B0", "B0 C0 D0", {"TP": 1, "LE": 1, "FP": 1}, id="stacked"),
    ],
)
def test_faireval_names_each_error(gold, predicted, expected):
    assert outcomes(score([(words(gold), words(predicted))]).fair.micro) == expected


def test_faireval_charges_the_gold_label():
    labels = score([(words("A0 A2-3"), words("B0 B3 B5"))]).fair.labels
    assert (outcomes(labels["A"]), outcomes(labels["B"])) == ({"LE": 1, "LBE": 1}, {"FP": 1})


@pytest.mark.parametrize(("part", "expected"), [("pre", {"BES": 1}), ("fix", {"FP": 1, "FN": 1})])
def test_spans_in_one_token_overlap_only_if_their_characters_do(part, expected):
    gold, predicted = toy.document("preterfix", [("preter", "A")]), toy.document("preterfix", [(part, "A")])
    assert outcomes(score([(gold, predicted)]).fair.micro) == expected


def test_approximate_precision_and_recall_have_their_own_hits():
    scores = score([(words("A0-3 A5"), words("A0 A1 A2 B5"))])
    assert astuple(scores.approximate_entities.micro) == (75, 50, 60, 2, 4)
    assert scores.entities.micro.f1 == 0


def test_relations_need_their_direction_and_strictly_their_ends_labels():
    scores = score([(related("r01 r02 r12 s10"), related("r01 r02 r21 t10", spans="A0 B1 B2"))])
    assert (scores.relations.micro.f1, scores.strict_relations.micro.f1) == (50, 25)
    assert cells(scores.relation_confusion) == {("r", "r"): 2, ("r", None): 1, (None, "r"): 1, ("s", "t"): 1}


def test_symmetric_relations_match_either_way_and_count_once():
    scores = score([(related("s01 s10 s21 s02"), related("s10 s12 s21 r20"))], symmetric={"s"})
    assert astuple(scores.strict_relations.labels["s"]) == (100, 66.67, 80, 3, 2)
    assert cells(scores.relation_confusion) == {("s", "s"): 2, ("s", "r"): 1}


def test_gold_without_relations_has_no_relation_scores():
    scores = score([(related(""), related("r01"))])
    assert (scores.relations, scores.strict_relations, scores.relation_confusion) == (None, None, None)


def test_disputed_positions_are_not_judged():
    gold = replace(related("r01"), disputed=words("A5").spans + related("r12").relations)
    scores = score([(gold, related("r01 s12", spans="A0 B1 A2 B5"))])
    assert (scores.entities.micro.f1, scores.relations.micro.f1) == (100, 100)


def test_different_texts_are_refused():
    with pytest.raises(ValueError, match="document 2 have different texts"):
        score([(WORDS, WORDS), (WORDS, toy.document("other"))])


def test_links_ignore_repeats_and_split_composites():
    gold = [(1, "D1|D2"), (1, "D1"), (2, "D1+D3")]
    predicted = [(1, "D2"), (1, "D2"), (1, "D3"), (2, "D1"), (2, "")]
    assert astuple(score_links(gold, predicted).rounded()) == (66.67, 50, 57.14)


def test_training_counts_include_unannotated_occurrences():
    counts = TrainingCounts.of(
        iter(
            [
                toy.document("renal failure, prefix", [("renal failure", "A"), ("renal", "A"), ("pre", "B")]),
                toy.document("renal failure, renal failures, pre, press"),
            ]
        )
    )
    assert counts.entities == {"renal failure": {"A": 1}, "renal": {"A": 1}, "pre": {"B": 1}}
    assert counts.entity_texts == {"renal failure": 2, "renal": 3, "pre": 2}
    assert counts.labelled_tokens == {"renal": {"A": 1}, "failure": {"A": 1}, "prefix": {"B": 1}}
    assert msgspec.json.decode(msgspec.json.encode(counts), type=TrainingCounts) == counts


def test_attributes_put_entities_and_tokens_in_buckets():
    training = TrainingCounts.of(
        [toy.document("primary tumour", [("primary tumour", "A")]), toy.document("primary " * 8)]
    )
    gold = toy.document("primary tumour or flu", [("primary tumour", "A"), ("flu", "A")])
    predicted = toy.document(gold.text, [("primary tumour", "A"), ("or ", "A")])
    attributes = score([(gold, predicted)], training=training).attributes
    assert {name: {b: (f.support, f.f1) for b, f in buckets.items()} for name, buckets in attributes.items()} == {
        "eLen": {"1": (1, 0), "2": (1, 100)},
        "eFre": {"0": (1, 0), "1-2": (1, 100)},
        "eCon": {"0%": (1, 0), "over 95%": (1, 100)},
        "tLen": {"1-2": (0, 0), "3-5": (1, 0), "6-8": (2, 100)},
        "tFre": {"0": (1, 0), "1-2": (1, 100), "3-10": (1, 100)},
        "tCon": {"0%": (1, 0), "0-25%": (1, 100), "over 95%": (1, 100)},
        "dLen": {"1-25": (2, 50)},
        "eDen": {"over 40%": (2, 50)},
        "oDen": {"over 20%": (2, 50)},
    }


tags = st.lists(st.sampled_from(["O", "B-A", "I-A", "B-B", "I-B", "B-C"]), min_size=8, max_size=8)
offsets = st.lists(st.integers(0, len(WORDS.text)), min_size=2, max_size=2, unique=True).map(sorted).map(tuple)
spans = st.lists(st.builds(Annotation, offsets, st.sampled_from("ABC")), max_size=8)
documents = spans.map(lambda chosen: replace(WORDS, spans=tuple(chosen)))


@given(st.lists(st.tuples(tags, tags), min_size=1, max_size=6))
def test_strict_scores_agree_with_seqeval(sentences):
    sentences = [*sentences, (["B-A"], ["O"])]  # seqeval cannot average over no labels.
    pairs = [
        [words(" ".join(f"{label}{first}-{last}" for label, first, last in get_entities(side))) for side in sentence]
        for sentence in sentences
    ]
    ours = score(pairs).entities
    theirs = classification_report(*map(list, zip(*sentences, strict=True)), output_dict=True, zero_division=0)
    rows = ours.labels | {"micro avg": ours.micro, "macro avg": ours.macro}
    assert rows.keys() == theirs.keys() - {"weighted avg"}
    for name, figures in rows.items():
        expected = [100 * theirs[name][key] for key in ("precision", "recall", "f1-score")]
        assert astuple(figures)[:3] == pytest.approx(expected, abs=0.0051)
    assert all(figures.support == theirs[label]["support"] for label, figures in ours.labels.items())


@given(documents, documents)
def test_approximate_scores_agree_with_comparing_every_pair(gold, predicted):
    def share(these, those):
        hits = [any(a.label == b.label and a.begin < b.end and b.begin < a.end for b in those) for a in set(these)]
        return round(100 * sum(hits) / max(len(hits), 1), 2)

    micro = score([(gold, predicted)]).approximate_entities.micro
    assert (micro.precision, micro.recall) == (share(predicted.spans, gold.spans), share(gold.spans, predicted.spans))


@given(documents, documents, documents)
def test_every_breakdown_adds_up(gold, predicted, taught):
    scores = score([(gold, predicted)], training=TrainingCounts.of([taught]))
    micro, counts = scores.entities.micro, scores.fair.micro.counts
    for label, figures in scores.entities.labels.items():
        assert sum(cell.count for cell in scores.entity_confusion if cell.gold == label) == figures.support
        assert sum(cell.count for cell in scores.entity_confusion if cell.predicted == label) == figures.predicted
    for name in ("eLen", "eFre", "eCon", "dLen", "eDen", "oDen"):
        assert sum(figures.support for figures in scores.attributes[name].values()) == micro.support
    assert counts["TP"] == len(set(gold.spans) & set(predicted.spans))
    assert max(micro.support, micro.predicted) <= sum(counts.values()) <= micro.support + micro.predicted - counts["TP"]
    assert micro.f1 <= min(scores.fair.micro.f1, scores.approximate_entities.micro.f1)


@given(documents, documents)
def test_order_and_repeats_of_annotations_do_not_matter(gold, predicted):
    shuffled = [replace(document, spans=document.spans[::-1] * 2) for document in (gold, predicted)]
    assert score([shuffled]) == score([(gold, predicted)])


def test_a_book_takes_linear_time():
    def seconds(count):
        book = labelled(["A"] * count)
        gold = replace(book, spans=(*book.spans, Annotation((0, len(book.text)), "A")))
        predicted = replace(book, spans=tuple(Annotation((begin + 2, end + 2), "A") for begin, end in book.tokens))
        start = time.process_time()
        score([(gold, predicted)], training=TrainingCounts.of([book]))
        return time.process_time() - start

    assert seconds(10_000) < 40 * seconds(1_000)


@pytest.mark.parametrize("count", [0, 5])
def test_scores_survive_json_and_both_reports(count):
    corpus = toy.corpus(count)
    scores = score(zip(corpus, corpus, strict=True), training=TrainingCounts.of(corpus))
    assert msgspec.json.decode(msgspec.json.encode(scores), type=Scores) == scores
    for report in (describe(scores), lxml.html.fromstring(render(scores, "Toy")).text_content()):
        assert all(name in report for name in ATTRIBUTES)
        assert ("RE+" in report) == ("100.00" in report) == bool(count)


def test_the_terminal_gets_aligned_tables_without_controls():
    document = labelled(["\x1b[2J\n\u202e", "疾病", "e\u0301", ""])
    report = describe(score([(document, document)]))
    assert report.replace("\n", "").isprintable()
    rows = report.replace("疾病", "wide").replace("\u0301", "").splitlines()[:7]
    assert [row.split()[0] for row in rows[2:6]] == ["(unlabelled)", r"\x1b[2J\n\u202e", "e", "wide"]
    assert len(set(map(len, rows))) == 1


def test_the_page_shows_labels_as_text_and_loads_nothing():
    source = render(score([(labelled(AWKWARD_LABELS), labelled(AWKWARD_LABELS[::-1]))]), "<img src=x>")
    page = lxml.html.fromstring(source)
    assert page.findtext(".//h1") == "<img src=x>"
    assert set(page.xpath("//bdi/text()")) == {*AWKWARD_LABELS, "(none)"}
    assert not page.xpath("//script | //*[@x]")
    assert all(link.startswith("#") for _, _, link, _ in page.iterlinks())


def test_the_page_limits_its_matrix_but_lists_every_label():
    document = labelled([f"C{number}" for number in range(150)])
    page = lxml.html.fromstring(render(score([(document, document)]), "Concepts"))
    assert len(page.find_class("hit")) == 120
    assert "left out: 30" in page.text_content()
    assert len(set(page.xpath("//bdi/text()")) - {"(none)"}) == 150


def test_measures_do_not_import_torch():
    code = "import sys, trainer.measures.html, trainer.measures.text, trainer.measures.linking; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
