"""Colleagues' partial work adds up, and only evidence that someone saw a span votes against it."""

import random
import time

import pytest
from msgspec.structs import replace

from recommender.coverage import read_parts
from recommender.documents import Annotation
from recommender.formats import read_documents
from recommender.model.units import Units
from recommender.store.consensus import reconcile_all
from recommender.store.copies import Copy, CopyKey, Stage, Stamp
from recommender.store.store import Store
from recommender.tasks import Shape, TaskKey
from tests import toy
from trainer.lessons.habits import estimate_omissions

SPANS, RELATIONS = Shape(), Shape(relational=True)
DOCUMENTS = toy.corpus(10, sentences=12)


def keep_all(annotations):
    return annotations


def keep_label(label):
    return lambda annotations: [annotation for annotation in annotations if annotation.label == label]


def drop_label(label):
    return lambda annotations: [annotation for annotation in annotations if annotation.label != label]


def accept_randomly(count, seed):
    generator = random.Random(seed)
    return lambda annotations: generator.sample(annotations, min(count, len(annotations)))


def create_teams(label):
    return {
        "two colleagues have done one label": [keep_all, keep_label(label), keep_label(label)],
        "the labels are divided": [keep_label(label), drop_label(label)],
        "a colleague accepts three suggestions": [keep_all, accept_randomly(3, 0)],
        "two colleagues accept three suggestions": [keep_all, accept_randomly(3, 1), accept_randomly(3, 2)],
        "a colleague accepts the first three": [keep_all, lambda annotations: annotations[:3]],
        "a colleague accepts one suggestion": [keep_all, accept_randomly(1, 3)],
    }


TEAM_NAMES = list(create_teams(""))


def create_copies(team, documents=DOCUMENTS, shape=SPANS, finished=()):
    """`team` has a function for each annotator, from a document's annotations to theirs."""
    return [
        Copy(
            CopyKey(f"{index:02}", f"user{user}", Stage.FINISHED if user in finished else Stage.IN_PROGRESS),
            replace(shape.with_annotations(document, select(shape.annotations(document))), complete=user in finished),
        )
        for index, document in enumerate(documents)
        for user, select in enumerate(team)
    ]


def merge_copies(copies, shape=SPANS):
    return list(reconcile_all(copies, shape).values())


def list_annotations(documents, shape=SPANS):
    return [(sorted(shape.annotations(document)), document.disputed) for document in documents]


def estimate_document_omissions(documents):
    return estimate_omissions([Units(document, "tokens") for document in documents])


@pytest.mark.parametrize("team_name", TEAM_NAMES)
@pytest.mark.parametrize(("shape", "label"), [(SPANS, "Disease"), (RELATIONS, "treats")])
def test_correct_partial_work_is_all_kept(team_name, shape, label):
    merged = merge_copies(create_copies(create_teams(label)[team_name], shape=shape), shape)
    assert list_annotations(merged, shape) == list_annotations(DOCUMENTS, shape)


@pytest.mark.parametrize("team_name", TEAM_NAMES)
def test_correct_partial_work_on_real_abstracts_is_all_kept(shared, team_name):
    named = read_documents(shared / "corpora" / "bc5cdr" / "train.jsonl.gz")
    documents = [document for _, (_, document) in zip(range(10), named, strict=False)]
    merged = merge_copies(create_copies(create_teams("Disease")[team_name], documents))
    assert list_annotations(merged) == list_annotations(documents)


@pytest.mark.parametrize("team_name", TEAM_NAMES)
def test_merged_work_is_trained_on_like_one_thorough_annotators(team_name):
    merged = merge_copies(create_copies(create_teams("Disease")[team_name]))
    assert estimate_document_omissions(merged) == [{}] * len(DOCUMENTS)
    assert [read_parts(d, SPANS).stretches for d in merged] == [read_parts(d, SPANS).stretches for d in DOCUMENTS]


@pytest.mark.parametrize("spurious_count", [1, 12])
def test_thorough_annotators_still_outvote_spurious_spans(spurious_count):
    def add_spurious(annotations):
        return [
            *annotations,
            *(Annotation((a.begin - 5, a.begin - 1), "Drug") for a in annotations[::2][-spurious_count:]),
        ]

    merged = merge_copies(create_copies([keep_all, keep_all, add_spurious]))
    assert list_annotations(merged) == list_annotations(DOCUMENTS)


def test_a_span_that_one_of_two_thorough_annotators_omits_is_disputed():
    merged = merge_copies(create_copies([keep_all, lambda annotations: annotations[:4] + annotations[5:]]))
    assert [document.disputed for document in merged] == [document.spans[4:5] for document in DOCUMENTS]


def test_a_sampling_colleague_still_disputes_a_span_that_they_labelled_differently():
    merged = merge_copies(create_copies([keep_all, lambda annotations: [annotations[4]._replace(label="Disease")]]))
    assert [len(document.disputed) for document in merged] == [2] * len(DOCUMENTS)


def test_accepting_the_outer_of_two_nested_spans_is_no_vote_against_the_inner():
    nested = toy.document("Here renal failure came.", [("renal failure", "Disease"), ("renal", "Anatomy")])
    (merged,) = merge_copies(create_copies([keep_all, keep_label("Disease")], [nested] * 2))[:1]
    assert merged.spans == nested.spans


def test_adding_to_preannotations_is_no_vote_against_a_colleagues_additions():
    copies = create_copies([keep_all, lambda annotations: [*annotations[::2], annotations[1]]], DOCUMENTS[:1])
    uploaded = Copy(
        CopyKey("00", "", Stage.PREANNOTATED), SPANS.with_annotations(DOCUMENTS[0], DOCUMENTS[0].spans[::2])
    )
    assert list_annotations(merge_copies([uploaded, *copies])) == list_annotations(DOCUMENTS[:1])


@pytest.mark.parametrize("finished", [(0, 1), (0,)])
def test_finishing_ones_own_labels_is_no_vote_on_a_colleagues(finished):
    merged = merge_copies(create_copies([keep_label("Drug"), keep_label("Disease")], finished=finished))
    assert list_annotations(merged) == list_annotations(DOCUMENTS)
    assert {document.complete for document in merged} == {len(finished) == 2}


def test_a_document_that_is_finished_for_one_annotators_labels_leaves_the_others_pending():
    copies = create_copies([keep_label("Drug"), keep_label("Disease")], finished=(0, 1))
    merged = merge_copies(copies[:-1])
    assert not merged[-1].complete
    assert estimate_document_omissions(merged)[-1] == {"Disease": 1}


def test_finished_annotators_who_leave_a_label_out_outvote_it():
    merged = merge_copies(create_copies([keep_all, keep_label("Drug"), keep_label("Drug")], finished=(0, 1, 2)))
    assert {span.label for document in merged for span in document.spans} == {"Drug"}


def test_a_colleagues_accepted_suggestion_does_not_make_the_text_before_it_read():
    merged = merge_copies(create_copies([lambda annotations: annotations[:12], lambda annotations: annotations[17:18]]))
    for document, gold in zip(merged, DOCUMENTS, strict=True):
        read = read_parts(document, SPANS)
        assert len(document.spans) == 13
        assert [span for span in gold.spans if read.covers(*span.position)] == list(gold.spans[:12])


def test_a_label_that_a_colleague_has_only_begun_stays_pending():
    merged = merge_copies(create_copies([keep_label("Drug"), lambda annotations: annotations[1:4:2]]))
    assert estimate_document_omissions(merged) == [{"Disease": 1}] * len(DOCUMENTS)


def test_a_colleagues_copy_in_hand_neither_votes_by_its_gaps_nor_discounts_thorough_work(tmp_path):
    store = Store(tmp_path)
    task = store.tasks.register(TaskKey("team", 1, "Span", "label"), SPANS)
    own, colleagues = create_copies([keep_all, lambda annotations: annotations[:4] + annotations[5:]], DOCUMENTS[:1])
    store.copies.update(task.id, [own, colleagues._replace(stamp=Stamp("", int(1000 * time.time())))])
    (merged,) = store.documents(task).values()
    assert (merged.spans, merged.in_hand) == (DOCUMENTS[0].spans, True)
    assert estimate_document_omissions([merged]) == [{}]
