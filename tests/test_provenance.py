"""Our own output counts only once a person has checked it."""

import gzip
import json
import shutil

import pytest
from cassis import load_cas_from_xmi, load_typesystem
from msgspec.structs import replace

from recommender.documents import Annotation, ModelOutput, Suggestion
from recommender.formats import read_documents, write_jsonl
from recommender.formats.preannotating import Step, preannotate
from recommender.formats.sources import Source
from recommender.formats.splits import Corpus
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.model_outputs import MAX_OUTPUTS_PER_TEXT
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import RELATION, SPAN, Client
from tests.data_folder import files_holding, run
from tests.in_process import TOKEN, InProcessServer, strip_annotations
from tests.sync_team import open_team
from tests.test_dashboard import Dashboard

TRAINED = [replace(document, relations=()) for document in toy.corpus(10)]
TRAINED_ENTRIES = [(number, document, 1) for number, document in enumerate(TRAINED)]
TRAINED_SPANS = {str(number): document.spans for number, document in enumerate(TRAINED)}
UNSEEN = [replace(document, relations=()) for document in toy.corpus(30, seed=1)]
SHORT = [replace(document, relations=()) for document in toy.corpus(12, seed=2, sentences=1)]
LONG = replace(toy.corpus(1, seed=3, sentences=12)[0], relations=())
CASE = Annotation((0, 4), "Word")

team = pytest.fixture(open_team)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory, tiny_encoder):
    server = InProcessServer(tmp_path_factory.mktemp("trained"), tiny_encoder)
    server.post_train(TRAINED_ENTRIES)
    server.run_learner()
    server.store.database.truncate_wal()
    return server.store.folder


@pytest.fixture
def trained(trained_directory, tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setenv("WELT_ENCODER", str(tiny_encoder))
    ignored = shutil.ignore_patterns("*-wal", "*-shm")
    return InProcessServer(shutil.copytree(trained_directory, tmp_path / "data", ignore=ignored), tiny_encoder)


@pytest.fixture
def server(tmp_path):
    return InProcessServer(tmp_path / "data")


def record_output(store, document, source="suggestions", existing=(), score=0.7, user="anna"):
    """As if a model had predicted the spans of `document` that are not `existing`."""
    task = store.tasks.register(TaskKey("team", 1, SPAN, "label"), Shape())
    predictions = tuple((span, score) for span in document.spans if span not in existing)
    scope = (task.id, user) if source == "suggestions" else ()
    store.model_outputs.enqueue(document.text, ModelOutput(source, predictions, tuple(existing)), *scope)
    store.model_outputs.flush()


def with_spans(document, spans):
    return replace(document, spans=tuple(sorted(spans)))


def get_exclusions(status):
    return {item["source"]: (item["documents"], item["annotations"]) for item in status["excluded"]}


def write_texts(directory, documents):
    directory.mkdir()
    for number, document in enumerate(documents):
        (directory / f"{number}.txt").write_text(document.text)
    return directory


def post_xmi_files(server, directory, project):
    client = Client("", project)
    paths = sorted(directory.glob("*.xmi"))
    entries = [{"xmi": path.read_text(), "documentId": 500 + n, "userId": "ben"} for n, path in enumerate(paths)]
    assert server.http.post(f"/{TOKEN}/team/train", json=client.body(documents=entries)).status_code == 204


def test_suggestions_accepted_in_bulk_are_not_learned_counted_or_exported(trained, tmp_path):
    accepted = [with_spans(d, trained.post_predict(100 + n, strip_annotations(d))) for n, d in enumerate(UNSEEN)]
    annotation_count = sum(len(document.spans) for document in accepted)
    assert annotation_count > 150
    trained.store.model_outputs.flush()
    restarted = InProcessServer(trained.store.folder, trained.settings.encoder)
    for changed in (2, 3):
        restarted.post_train([*TRAINED_ENTRIES, *((100 + n, d, changed) for n, d in enumerate(accepted))])
    restarted.run_learner()

    status = restarted.get_status()
    assert (status["documents"], status["labels"]) == (10, {"Drug": 30, "Disease": 30})
    assert get_exclusions(status) == {"suggestions": (30, annotation_count)}
    (dashboard := Dashboard(trained.store.folder)).sign_in()
    notice = f"Not learned from or scored against: {annotation_count} annotations in 30 documents. They are suggestions"
    assert notice in dashboard.text("tasks/1", "summary")
    output = run(trained.store.folder, "export", "--out", tmp_path / "gold.jsonl").output
    assert f"Excluded {annotation_count} annotation(s) in 30 document(s): suggestions that were accepted" in output
    assert {name: document.spans for name, document in read_documents(tmp_path / "gold.jsonl")} == TRAINED_SPANS


@pytest.mark.parametrize("output_name", ["xmi", "predicted.jsonl.gz"])
def test_output_of_welt_predict_is_not_imported_as_gold(trained, tmp_path, output_name):
    run(trained.store.folder, "predict", write_texts(tmp_path / "texts", UNSEEN), "--out", tmp_path / output_name)
    output = run(trained.store.folder, "import", tmp_path / output_name).output
    assert "in 30 document(s): output of `welt predict`" in output
    assert trained.load_spans() == TRAINED_SPANS


def test_output_of_welt_predict_is_recognised_under_other_ids_in_another_project(trained, tmp_path):
    run(trained.store.folder, "predict", write_texts(tmp_path / "texts", SHORT[:1]), "--out", tmp_path / "xmi")
    post_xmi_files(trained, tmp_path / "xmi", project=2)
    assert trained.load_spans(project=2) == {}
    assert get_exclusions(trained.get_status(project=2)) == {"welt predict": (1, 2)}
    assert "unchecked output" in trained.get_status(project=2)["silent"]


def test_files_carry_their_record_to_another_data_directory(server, tmp_path, samples):
    spans_by_text = {document.text: document.spans for document in SHORT}
    step = Step(SPAN, "label", Shape(), lambda d: [Suggestion(span, 0.9, "") for span in spans_by_text[d.text]])
    sources = [Source(write_texts(tmp_path / "texts", SHORT), plain_text=True)]
    preannotate(sources, [step], tmp_path / "xmi", marks_xmi=True)
    preannotate(sources, [step], tmp_path / "out.jsonl")

    # An upload keeps only the types of the project, as INCEpTION 41 sent them.
    request = json.loads(gzip.decompress((samples / "inception-41/requests/entity-train.json.gz").read_bytes()))
    project_types = load_typesystem(request["typeSystem"])
    for path in (tmp_path / "xmi").glob("*.xmi"):
        path.write_text(load_cas_from_xmi(path.read_text(), project_types, lenient=True).to_xmi())
    post_xmi_files(server, tmp_path / "xmi", project=1)
    run(server.store.folder, "import", tmp_path / "out.jsonl")
    assert server.load_spans() == {}
    assert get_exclusions(server.get_status()) == {"welt predict": (24, 48)}


def test_predicted_absence_of_annotations_is_not_imported_as_negative(server, tmp_path):
    documents = [replace(strip_annotations(SHORT[0]), complete=True), replace(SHORT[1], complete=True)]
    for document in documents:
        record_output(server.store, document, "welt predict")
    write_jsonl(tmp_path / "predicted.jsonl", zip("ab", documents, strict=True))
    run(server.store.folder, "import", tmp_path / "predicted.jsonl")
    assert server.load_documents() == {}


def test_gold_corpus_counts_in_full_after_its_texts_were_predicted(server, tmp_path):
    for number, document in enumerate(SHORT):  # The model gets every other document wholly right.
        record_output(server.store, with_spans(document, document.spans[number % 2 :]), "welt predict")
    write_jsonl(tmp_path / "gold.jsonl", ((str(n), replace(d, complete=True)) for n, d in enumerate(SHORT)))
    assert "Excluded" not in run(server.store.folder, "import", tmp_path / "gold.jsonl").output
    assert sorted(server.load_spans().values()) == sorted(document.spans for document in SHORT)


def test_short_documents_that_are_wholly_right_count_when_they_arrive_one_at_a_time(server):
    for count, document in enumerate(SHORT, 1):
        record_output(server.store, document)
        server.post_train([(number, d, 1) for number, d in enumerate(SHORT[:count])])
    assert list(server.load_documents().values()) == [SHORT[int(name)] for name in server.load_documents()]
    assert (server.get_status()["documents"], server.get_status()["excluded"]) == (12, [])


def test_long_document_counts_if_accepted_click_by_click_but_not_if_accepted_at_once(server):
    record_output(server.store, LONG)
    server.post_train([(0, LONG, 1)], user="ben")
    assert server.load_spans() == {}
    for count in range(1, len(LONG.spans) + 1):
        server.post_train([(0, with_spans(LONG, LONG.spans[:count]), count)])
        record_output(server.store, LONG, existing=LONG.spans[:count])
    assert server.load_spans() == {"0": LONG.spans}

    task, finished = server.get_task(), replace(LONG, complete=True)
    for key in (CopyKey("0", "anna", Stage.FINISHED), CopyKey("0", "CURATION_USER", Stage.CURATED)):
        server.store.copies.update(task.id, [Copy(key, finished)], [CopyKey("0", "anna", Stage.IN_PROGRESS)])
        assert server.load_documents() == {"0": finished}


@pytest.mark.parametrize("source", ["suggestions", "welt predict"])
def test_one_correction_verifies_only_its_sentence(server, source):
    record_output(server.store, LONG, source)
    server.post_train([(0, LONG, -2 if source == "welt predict" else 1)])
    relabelled = LONG.spans[-1]._replace(label="Word")
    server.post_train([(0, with_spans(LONG, [*LONG.spans[:-1], relabelled]), 2)])
    assert server.load_spans() == {"0": (LONG.spans[-2], relabelled)}
    assert get_exclusions(server.get_status()) == {source: (1, 22)}

    corrected = with_spans(LONG, [CASE, *LONG.spans[3:-1], relabelled])
    server.post_train([(0, corrected, 3)])
    assert (server.load_spans(), server.get_status()["excluded"]) == ({"0": corrected.spans}, [])


def test_unverified_span_between_corrections_is_no_negative(server):
    record_output(server.store, LONG, "welt predict", score=0.3)
    spans = list(LONG.spans)
    spans[0], spans[4] = spans[0]._replace(label="Word"), spans[4]._replace(label="Word")
    server.post_train([(0, with_spans(LONG, spans), 2)])
    document = server.load_documents()["0"]
    assert (document.spans, document.disputed) == ((*spans[:2], *spans[4:6]), tuple(spans[2:4]))


def test_other_annotations_stay_when_output_is_added_in_several_rounds(server):
    other_tool, first_round = LONG.spans[:2], with_spans(LONG, LONG.spans[:14])
    record_output(server.store, first_round, "welt predict", existing=other_tool)
    record_output(server.store, LONG, "welt predict", existing=first_round.spans)
    server.post_train([(0, LONG, -2)])
    assert server.load_spans() == {"0": other_tool}


def test_suggestions_are_not_recognised_in_another_project(server):
    record_output(server.store, LONG)
    server.post_train([(0, LONG, 1)], project=2)
    assert server.load_spans(project=2) == {"0": LONG.spans}


def test_copy_stored_before_provenance_stays_a_persons(server):
    server.post_train([(0, LONG, 1)])
    server.store.database.execute("UPDATE copies SET text_digest = NULL")  # As the migration leaves it.
    record_output(server.store, LONG, "welt predict")
    server.post_train([(0, with_spans(LONG, [CASE, *LONG.spans]), 2)])
    assert server.load_spans() == {"0": (CASE, *LONG.spans)}


def test_verified_copy_stays_verified_after_a_partial_request_removed_it(server):
    record_output(server.store, LONG)
    for count in (1, 12, 20, 23, 24):
        server.post_train([(0, with_spans(LONG, LONG.spans[:count]), count), (1, SHORT[0], 1)])
    server.post_train([(1, SHORT[0], 30)])
    server.post_train([(0, LONG, 24), (1, SHORT[0], 30)])
    assert server.load_spans() == {"0": LONG.spans, "1": SHORT[0].spans}


def test_relations_accepted_in_bulk_are_excluded(server):
    documents = [document for document in toy.corpus(30, seed=4) if document.relations]
    task = server.store.tasks.register(TaskKey("team", 1, RELATION, "label"), Shape(relational=True))
    for document in documents:
        output = ModelOutput("suggestions", tuple((r, 0.99) for r in document.relations), is_relation=True)
        server.store.model_outputs.enqueue(document.text, output, task.id, "anna")
    server.post_train([(number, document, 1) for number, document in enumerate(documents)], layer=RELATION)
    assert server.load_documents(layer=RELATION) == {}


def test_record_is_bounded_holds_no_text_and_outlasts_another_users_sweeps(server):
    private = replace(LONG, text=LONG.text + " Zorbexin.")
    record_output(server.store, private, user="bulk")
    for count in range(len(LONG.spans)):
        record_output(server.store, with_spans(private, LONG.spans[:count]))
    assert server.store.database.execute("SELECT count(*) FROM model_outputs")[0][0] == MAX_OUTPUTS_PER_TEXT + 1
    assert files_holding(server.store.folder, "Zorbexin") == set()
    server.post_train([(0, private, 1)], user="bulk")
    assert server.load_spans() == {}


def test_bulk_prediction_does_not_outvote_a_person_in_a_sync(team):
    wrong = with_spans(SHORT[0], [SHORT[0].spans[0]._replace(label="Word")])
    record_output(team.store, wrong, score=0.99, user="bulk")
    team.project.add(SHORT[0]).annotate("bulk", wrong).annotate("bulk2", wrong)
    team.train("0", "anna", SHORT[0])
    team.sync()
    assert team.documents() == {"0": SHORT[0]}
    assert "Excluded 1 annotation(s) in 1 document(s)" in team.run_command().output


def test_sync_counts_suggestions_that_learning_records_show_as_accepted(team):
    record_output(team.store, LONG)
    upload = team.project.add(LONG).annotate("anna", LONG)
    for span in LONG.spans:
        upload.judge("anna", "ACCEPTED", span)
    team.sync()
    assert team.documents() == {"0": replace(LONG, complete=True)}


def test_sync_counts_right_preannotations_that_a_correcting_annotator_has_finished(team):
    for document in SHORT[:4]:
        record_output(team.store, document, "welt predict")
    uploads = [team.project.add(document, preannotated=True) for document in SHORT[:4]]
    corrected = with_spans(SHORT[0], SHORT[0].spans[1:])
    uploads[0].annotate("anna", corrected)
    team.sync()
    uploads[1].annotate("anna", SHORT[1])
    uploads[2].upload_as_complete("script", SHORT[2])
    team.sync()
    assert {name: document.spans for name, document in team.documents().items()} == {
        "0": corrected.spans,
        "1": SHORT[1].spans,
    }


def test_drafts_that_were_verified_earlier_count_towards_their_annotators_batch(team):
    for number, document in enumerate(SHORT):
        record_output(team.store, document, "welt predict")
        final = with_spans(document, document.spans[number % 2 :])
        team.project.add(document, preannotated=True).annotate("anna", final)
        team.train(str(number), "anna", final)
    assert len(team.documents()) == 6
    team.sync()
    assert [document.complete for document in team.documents().values()] == [True] * 12


def test_partly_verified_copy_does_not_vote_on_what_its_annotator_has_not_checked(server):
    record_output(server.store, LONG, "welt predict", score=0.3)
    spans = list(LONG.spans)
    spans[0], spans[4] = spans[0]._replace(label="Word"), spans[4]._replace(label="Word")
    server.post_train([(0, with_spans(LONG, spans), 2)])
    server.post_train([(0, with_spans(LONG, [*spans[:3], *spans[4:6]]), 3)], user="ben")
    document = server.load_documents()["0"]
    assert (document.spans, document.disputed) == ((*spans[:3], *spans[4:6]), (spans[3],))


def test_short_document_is_excluded_while_its_annotator_is_auto_accepting(server):
    documents, entries = [LONG, SHORT[0], with_spans(SHORT[1], SHORT[1].spans[:1]), SHORT[2]], []
    for number, (predicted, sent) in enumerate(zip([LONG, *SHORT[:3]], documents, strict=True)):
        record_output(server.store, predicted)
        entries.append((number, sent, 1))
        server.post_train(entries)
    assert server.load_spans() == {"2": SHORT[1].spans[:1], "3": SHORT[2].spans}


def test_work_stays_verified_in_a_task_that_is_added_later(server):
    entries = [(number, document, 1) for number, document in enumerate(UNSEEN)]
    server.post_train(entries)
    for document in UNSEEN:  # The team's model suggests what it learned from anna to a colleague.
        record_output(server.store, document, user="ben")
    server.post_train(entries, endpoint="personal")
    documents = server.store.documents(server.store.tasks.find(TaskKey("personal", 1, SPAN, "label", "anna")))
    assert documents == {str(number): document for number, document in enumerate(UNSEEN)}


@pytest.mark.parametrize("is_relabelled", [True, False])
def test_finished_copy_with_own_annotations_counts_however_accurate_the_model_was(server, is_relabelled):
    terms = [f"term{number}x" for number in range(100)]
    predicted = toy.document(" ".join(f"Here is {term}." for term in terms), [(term, "Drug") for term in terms])
    record_output(server.store, predicted, "welt predict", score=0.99)
    # Removals alone prove nothing, since INCEpTION drops the predictions that a layer does not allow.
    relabelled = [span._replace(label="Word") for span in predicted.spans[:3] if is_relabelled]
    finished = replace(with_spans(predicted, [*relabelled, *predicted.spans[3:]]), complete=True)
    server.store.copies.update(server.get_task().id, [Copy(CopyKey("0", "anna", Stage.FINISHED), finished)])
    server.store.copies.close_batch(server.get_task().id)
    assert server.load_documents()["0"].spans == (finished.spans if is_relabelled else ())


def test_bulk_prediction_of_spans_does_not_finish_the_documents_for_other_tasks(server):
    store, annotated = server.store, toy.corpus(1, seed=3, sentences=12)[0]
    record_output(store, LONG, user="bulk")
    relations = store.tasks.register(TaskKey("team", 1, RELATION, "label"), Shape(relational=True))
    concepts = store.tasks.register(TaskKey("team", 1, SPAN, "concept"), Shape())
    unlinked = with_spans(LONG, [span._replace(label="") for span in LONG.spans])
    bulk_key = CopyKey("0", "bulk", Stage.FINISHED)
    store.copies.update(relations.id, [Copy(CopyKey("0", "anna", Stage.IN_PROGRESS), annotated)])
    for task, content in ((relations, LONG), (concepts, unlinked), (server.get_task(), LONG)):
        revision = store.tasks.get(relations.id).data_revision
        store.copies.update(task.id, [Copy(bulk_key, replace(content, complete=True))])
        store.copies.close_batch(task.id)
    assert (store.documents(relations), store.documents(concepts)) == ({"0": annotated}, {})
    assert store.tasks.get(relations.id).data_revision > revision

    finished = replace(annotated, complete=True)  # Relations that a person added to unchecked spans.
    store.copies.update(relations.id, [Copy(bulk_key, finished)])
    assert store.documents(relations) == {"0": finished}


@pytest.mark.parametrize("is_corrected", [False, True])
def test_corpus_for_training_excludes_unchecked_output_among_gold(tmp_path, caplog, is_corrected):
    spans_by_text = {document.text: document.spans for document in SHORT}
    step = Step(SPAN, "label", Shape(), lambda d: [Suggestion(span, 0.9, "") for span in spans_by_text[d.text]])
    preannotate([Source(write_texts(tmp_path / "texts", SHORT), plain_text=True)], [step], tmp_path / "out.jsonl")
    records = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    for record in records[:4] if is_corrected else ():  # The other short documents were checked and found right.
        record["entities"].pop()
    write_jsonl(tmp_path / "gold.jsonl", ((f"gold{n}", replace(d, complete=True)) for n, d in enumerate(TRAINED)))
    lines = [*map(json.dumps, records), (tmp_path / "gold.jsonl").read_text()]
    (tmp_path / "mixed.jsonl").write_text("\n".join(lines))
    texts = sorted(document.text for document in Corpus(tmp_path / "mixed.jsonl").load_split("train"))
    assert texts == sorted(document.text for document in (TRAINED + SHORT if is_corrected else TRAINED))
    assert ("Excluded 12 document(s)" in caplog.text) != is_corrected
