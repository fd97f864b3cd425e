"""What a request may and may not do to stored copies."""

import time

import pytest
from msgspec.structs import replace

from recommender.documents import Annotation
from recommender.server import intake
from recommender.server.omissions import MAX_OMISSIONS
from recommender.store import versions
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.store import IN_HAND_SECONDS
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import RELATION, SPAN, type_system
from tests.data_folder import publish
from tests.in_process import InProcessServer, strip_annotations
from trainer.quick.learner import Learner

DOCUMENTS = [replace(document, relations=()) for document in toy.corpus(4)]
ENTRIES = [(number, document, 10 + number) for number, document in enumerate(DOCUMENTS)]
ALL_SPANS = {str(number): document.spans for number, document in enumerate(DOCUMENTS)}
GOLD = replace(DOCUMENTS[0], complete=True)
CASE = Annotation((0, 4), "Word")


@pytest.fixture
def server(tmp_path):
    return InProcessServer(tmp_path)


def with_spans(document, spans):
    return replace(document, spans=tuple(sorted(spans)), complete=False)


def import_gold(server, annotator="", stage=Stage.IMPORTED):
    task = server.store.tasks.register(TaskKey("team", 1, SPAN, "label"), Shape())
    content = replace(GOLD, complete=stage != Stage.IN_PROGRESS)
    server.store.copies.update(task.id, [Copy(CopyKey("import:gold/0", annotator, stage), content)])


def test_two_annotators_texts_under_one_id_stay_apart(server):
    server.post_train([(7, DOCUMENTS[0], 1)])
    server.post_train([(7, DOCUMENTS[1], 2)], user="ben")
    documents = server.load_documents()
    assert {(d.text, d.spans) for d in documents.values()} == {(d.text, d.spans) for d in DOCUMENTS[:2]}
    assert documents["7"].text == DOCUMENTS[1].text


def test_two_texts_under_one_id_in_one_request_are_both_kept(server):
    for _ in range(2):
        server.post_train([(7, DOCUMENTS[0], 1), (7, DOCUMENTS[1], 1)])
        assert sorted(server.load_spans().values()) == sorted(document.spans for document in DOCUMENTS[:2])


def test_text_with_control_character_is_joined_with_its_xmi_form(server):
    server.post_train([(7, DOCUMENTS[0], 1)])
    raw = replace(GOLD, text=GOLD.text.replace(" ", "\x0c", 1))
    server.store.copies.update(server.get_task().id, [Copy(CopyKey("7", "ben", Stage.FINISHED), raw)])
    assert server.load_documents() == {"7": raw}


def test_predict_with_another_text_under_the_id_removes_nothing(server):
    server.post_train(ENTRIES)
    server.post_predict(0, strip_annotations(DOCUMENTS[1]), changed=99)
    assert server.load_spans() == ALL_SPANS


def test_predict_for_another_kind_or_shape_of_layer_changes_no_task(server):
    server.post_train(ENTRIES)
    before = publish(server.store, server.get_task())
    swapped = type_system().to_xml().replace(SPAN, "custom.Other").replace(RELATION, SPAN)
    assert server.post_predict(0, strip_annotations(DOCUMENTS[0]), 99, overrides={"typeSystem": swapped}) == ()
    assert (server.get_task(), server.load_spans()) == (before, ALL_SPANS)
    sentences = Shape(anchoring="sentences")
    assert intake.Intake(server.store).find_task(before.key, sentences) == before == server.get_task()


@pytest.mark.parametrize(
    ("drafted", "expected"),
    [
        ([GOLD.spans[2]], GOLD.spans),
        ([CASE], (CASE, *GOLD.spans)),
        ([Annotation(GOLD.spans[2].position, "")], GOLD.spans),
        ([GOLD.spans[0]._replace(label="Word")], (GOLD.spans[0]._replace(label="Word"), *GOLD.spans[1:])),
        (GOLD.spans[1:], GOLD.spans[1:]),
        (GOLD.spans[:4], GOLD.spans),
    ],
    ids=["repeated", "added", "unlabelled", "relabelled", "deleted", "unfinished"],
)
def test_draft_changes_imported_gold_only_where_it_touches_it(server, drafted, expected):
    import_gold(server)
    server.post_train([(7, with_spans(GOLD, drafted), 1)])
    assert server.load_documents() == {"7": replace(GOLD, spans=expected)}


@pytest.mark.parametrize("stage", [Stage.FINISHED, Stage.IN_PROGRESS])
def test_click_in_a_new_copy_keeps_the_same_annotators_imported_work(server, stage):
    import_gold(server, "anna", stage)
    server.post_train([(7, with_spans(GOLD, GOLD.spans[:1]), 1)])
    assert server.load_spans() == {"7": GOLD.spans}


@pytest.mark.parametrize("subsets", [([0, 1], [2, 3]), ([0, 1, 2, 3], [0, 1]), ([0, 1, 2, 3], [2, 3])])
def test_recommenders_with_different_document_states_keep_each_others_documents(server, subsets):
    entries = list(ENTRIES)
    for subset in subsets:
        server.post_train([entries[index] for index in subset])
    for click in range(MAX_OMISSIONS + 1):
        entries[3] = (3, DOCUMENTS[3], 100 + click)
        for subset in subsets:
            server.post_train([entries[index] for index in subset])
            assert server.load_spans() == ALL_SPANS

    server.post_predict(3, strip_annotations(DOCUMENTS[3]), changed=200)
    assert set(server.load_spans()) == {"0", "1", "2"}
    for _ in range(MAX_OMISSIONS):  # Document 0 is deleted in INCEpTION.
        server.post_train(entries[1:3])
    assert set(server.load_spans()) == {"1", "2"}


def test_first_narrower_request_removes_nothing_although_it_brings_an_edit(server):
    server.post_train(ENTRIES)
    for changed in (20, 21):
        edited = (0, DOCUMENTS[0], changed)
        for entries in ([edited], [edited, *ENTRIES[1:]]):
            server.post_train(entries)
            assert server.load_spans() == ALL_SPANS


def test_deleted_document_is_removed_by_the_second_request_that_lacks_it(server):
    server.post_train(ENTRIES)
    server.post_train([ENTRIES[0], *ENTRIES[2:]])
    server.post_train([(0, with_spans(GOLD, GOLD.spans[:2]), 20), *ENTRIES[2:]])
    assert server.load_spans() == {"0": GOLD.spans[:2], "2": ALL_SPANS["2"], "3": ALL_SPANS["3"]}


def test_late_train_overwrites_removes_and_revives_nothing(server, tmp_path):
    late = [(0, with_spans(GOLD, GOLD.spans[:2]), 5), ENTRIES[1]]
    server.post_train(ENTRIES)
    InProcessServer(tmp_path).post_train(late)  # As after a restart.
    assert server.load_spans() == ALL_SPANS
    server.post_predict(1, strip_annotations(DOCUMENTS[1]), changed=50)
    server.post_train(late)
    assert server.load_spans() == {name: ALL_SPANS[name] for name in "023"}


def test_time_of_change_in_the_future_does_not_block_later_edits(server, tmp_path, monkeypatch):
    server.post_train([(0, DOCUMENTS[0], 10**15)])
    monkeypatch.setattr(intake, "MAX_REQUEST_DELAY_SECONDS", 0)
    InProcessServer(tmp_path).post_train([(0, with_spans(GOLD, [CASE]), 20)])
    assert server.load_spans() == {"0": (CASE,)}


def test_task_keeps_its_pinned_encoder_after_losing_its_last_annotation(server):
    server.post_train(ENTRIES[:1])
    run_id = publish(server.store, server.get_task()).chosen
    server.store.tasks.pin(server.get_task().id, pinned=True)
    server.store.copies.update(server.get_task().id, remove=[CopyKey("0", "anna", Stage.IN_PROGRESS)])
    server.run_learner()
    task = server.get_task()
    assert (task.model, task.chosen, task.pinned) == (None, run_id, True)
    assert server.store.list_weight_files(task.id) == [server.store.tuned_encoder_path(task.id, run_id)]
    assert [version.available for version in versions.history(server.store, task)] == [True]


def test_task_is_learned_again_when_in_hand_mark_expires(tmp_path, tiny_encoder, monkeypatch):
    server, now = InProcessServer(tmp_path, tiny_encoder), time.time()
    server.post_train([(0, DOCUMENTS[0], int(now * 1000))])
    learner = Learner(server.store, server.settings)
    assert (learner.catch_up(), learner.catch_up(), server.load_documents()["0"].in_hand) == (True, False, True)
    monkeypatch.setattr(time, "time", lambda: now + IN_HAND_SECONDS + 1)
    assert (learner.catch_up(), learner.catch_up(), server.load_documents()["0"].in_hand) == (True, False, False)
    assert server.get_task().model.version == 2
