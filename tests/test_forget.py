"""`welt forget` leaves nothing behind, and takes nothing else."""

import pytest

from recommender.day_one.point import TERMS, StartingPoint, StartingPoints
from recommender.day_one.preparing import from_task
from recommender.documents import Annotation, Suggestion
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.doubts import Doubt
from recommender.store.joining import rename_by_text
from recommender.store.model_outputs import build_model_output, compute_text_digest
from recommender.store.store import Store
from tests import toy
from tests.data_folder import SENDER, contents, files_holding, http_client, publish, run, teach, write
from trainer.quick.learner import Learner

WORD = "Zorbexin"
PRIVATE = toy.document(f"Here {WORD} causes fever.", [(WORD, "Drug"), ("fever", "Disease")])
OTHERS = toy.corpus(3)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.database.execute("PRAGMA secure_delete = OFF")  # As most builds of SQLite have it.
    return store


def leave_traces(store, task):
    """In every place where something of a text can end up."""
    store.sightings.note(task.id, "7", "letter.txt", PRIVATE)
    instead = Suggestion(Annotation((5, 13), "Disease"), 0.9, WORD)
    store.doubts.replace(task.id, {PRIVATE: [Doubt(PRIVATE.spans[0], instead)]})
    task = publish(store, task, head=WORD.encode(), encoder=WORD.encode())
    store.runs.request(lambda other: other.id == task.id, force=True)
    store.runs.explain_wait([store.runs.latest(task.id)], WORD)
    store.tasks.pin(task.id, pinned=True)
    store.syncs.record("", {task.key.project: WORD}, forget_others=False)
    point, _, files = from_task(store, task)
    StartingPoints(store).put(teach(store, OTHERS, project=2).id, point, files)
    for name in ("cache/0a", f"models/{task.id}/.unfinished-a", "scratch/welt-scratch-a/b", "workbench/welt.sqlite"):
        write(store.folder / name, WORD.encode())


@pytest.mark.parametrize(
    ("subject", "left"),
    [
        (["--project", 1, "--document", 7], {("team", 1): 3, ("personal", 1): 0, ("team", 2): 3}),
        (["--project", 1, "--document", "letter.txt"], {("team", 1): 3, ("personal", 1): 0, ("team", 2): 3}),
        (["--annotator", "ben"], {("team", 1): 3, ("team", 2): 3}),
        (["--project", 1], {("team", 2): 3}),
    ],
)
def test_leaves_no_byte(store, subject, left):
    teach(store, OTHERS)
    publish(store, teach(store, [PRIVATE], annotator="ben", endpoint="personal", first=7), head=WORD.encode())
    leave_traces(store, teach(store, [PRIVATE], annotator="ben", first=7))
    assert len(files_holding(store.folder, WORD)) >= 10
    run(store.folder, "forget", *subject, "--yes")
    assert files_holding(store.folder, WORD) == set()
    tasks = store.tasks.all()
    assert {(task.key.endpoint, task.key.project): len(store.documents(task)) for task in tasks} == left
    assert all(task.busy and (task.model, task.chosen, task.pinned) == (None, None, False) for task in tasks)


def test_a_real_head_knows_the_word_and_the_next_does_not(store, tiny_encoder):
    settings, task = Settings(data_dir=store.folder, encoder=str(tiny_encoder)), teach(store, [PRIVATE, *OTHERS])
    Learner(store, settings).catch_up()
    assert "models/1/model-1.safetensors" in files_holding(store.folder, WORD)
    run(store.folder, "forget", "--project", 1, "--document", 0, "--yes")
    Learner(store, settings).catch_up()
    assert store.tasks.get(task.id).model.labels == {"Drug": 9, "Disease": 9}
    assert files_holding(store.folder, WORD) == set()


def test_an_imported_copy_of_the_same_text_goes_too(store):
    task = teach(store, [*OTHERS, PRIVATE])
    store.copies.update(task.id, [Copy(CopyKey("import:old/letter", "", Stage.IMPORTED), PRIVATE)])
    run(store.folder, "forget", "--project", 1, "--document", "letter", "--yes")
    assert [document.text for document in store.documents(task).values()] == [other.text for other in OTHERS]
    assert files_holding(store.folder, WORD) == set()


def test_erases_what_is_left_of_a_document_that_inception_deleted(store):
    task = publish(store, teach(store, [*OTHERS, PRIVATE]), encoder=WORD.encode())
    store.copies.update(task.id, remove=[CopyKey("3", "anna", Stage.IN_PROGRESS)])
    assert files_holding(store.folder, WORD) == {"models/1/encoder-1.safetensors", "welt.sqlite-wal"}
    command = ["forget", "--project", 1, "--document", 3, "--yes"]
    assert "--even-if-absent" in run(store.folder, *command, code=1).output
    run(store.folder, *command, "--even-if-absent")
    assert files_holding(store.folder, WORD) == set()


def test_spares_other_projects_instances_and_colleagues_and_what_was_given(store):
    task = publish(store, teach(store, OTHERS, annotator="ben"))
    write(store.vocabulary_path(task.id), b"[]")
    StartingPoints(store).put(task.id, StartingPoint("terms", "a list"), {TERMS: b"[]"})
    elsewhere = [{"project": 2}, {"endpoint": "team-lab", "annotator": "ben"}, {"endpoint": "personal"}]
    spared = [publish(store, teach(store, OTHERS, **where)) for where in elsewhere]
    files = contents(store.folder)[1]
    run(store.folder, "forget", "--annotator", "ben", "--suffix", "", "--yes")
    assert store.tasks.all()[1:] == spared
    assert files.keys() - contents(store.folder)[1].keys() == {
        "models/1/model-1.safetensors",
        "models/1/encoder-1.safetensors",
    }
    run(store.folder, "forget", "--project", 1, "--suffix", "lab", "--yes")
    assert store.tasks.all()[1:] == [spared[0], spared[2]]


def test_a_run_under_way_cannot_hand_over_its_candidate(store):
    task = publish(store, teach(store, [PRIVATE, *OTHERS]))
    (nightly,) = store.runs.request(lambda _: True, force=True)
    client, headers = http_client(store.folder, worker_token="key")[0], {"Authorization": "Bearer key"}
    assert client.post(f"/worker/runs/{nightly.id}/attempts", headers=headers).status_code == 200
    run(store.folder, "forget", "--project", 1, "--document", 0, "--yes")
    store.runs.request(lambda other: other.id == task.id)
    assert client.put(f"/worker/runs/{nightly.id}/attempts/1/candidate", data=WORD, headers=headers).status_code == 409
    assert files_holding(store.folder, WORD) == set()


def test_says_what_goes_and_asks_first(store):
    publish(store, teach(store, OTHERS))
    before = contents(store.folder)
    asked = run(store.folder, "forget", "--project", 1, "--document", 0, answer="n\n", code=1).output
    assert "every model and nightly version of team, project 1" in asked
    for vague in ([], ["--document", 0], ["--project", 1, "--document", ""], ["--project", 1, "--annotator", ""]):
        assert "Give --project" in run(store.folder, "forget", *vague, "--yes", code=2).output
    assert "Nothing of annotator 'ana'" in run(store.folder, "forget", "--annotator", "ana", "--yes", code=1).output
    assert contents(store.folder) == before
    assert "INCEpTION sends it again" in run(store.folder, "forget", "--project", 1, answer="y\n").output


def build_named_train_body(documents_by_name):
    entries = [SENDER.entry(index, document, changed=1) for index, document in enumerate(documents_by_name.values())]
    for entry, name in zip(entries, documents_by_name, strict=True):
        entry["xmi"] = entry["xmi"].replace("lastChangedOnDisk=", f'sourceDocumentName="{name}" lastChangedOnDisk=')
    return SENDER.body(documents=entries)


@pytest.mark.parametrize("is_stored_without_name", [False, True])
def test_finds_a_document_by_the_name_that_only_train_gave(store, is_stored_without_name):
    client = http_client(store.folder, token="sesame")[0]
    body = build_named_train_body({"other.txt": OTHERS[0], f"{WORD}.txt": PRIVATE})
    assert client.post("/sesame/team/train", json=body).status_code == 204
    if is_stored_without_name:  # As schema 3 left it. The next request names it, although it is unchanged.
        store.database.execute("DELETE FROM document_names")
        client.post("/sesame/team/train", json=body)
    run(store.folder, "forget", "--project", 1, "--document", f"{WORD}.txt", "--yes")
    assert [document.text for document in store.documents(store.tasks.get(1)).values()] == [OTHERS[0].text]
    assert files_holding(store.folder, WORD) == set()


@pytest.mark.parametrize("options", [[], ["--even-if-absent"]])
def test_does_not_claim_success_while_an_unnamed_document_may_have_the_name(store, options):
    teach(store, [PRIVATE, *OTHERS])
    output = run(store.folder, "forget", "--project", 1, "--document", "letter.txt", "--yes", *options, code=1).output
    assert "no name for 4 stored document(s)" in output and "Erased." not in output


@pytest.mark.parametrize("options", [[], ["--project", 1]])
def test_erases_an_annotator_behind_every_suffix(store, options):
    for endpoint in ("team", "team-lab", "personal-lab"):
        teach(store, [PRIVATE], annotator="ben", endpoint=endpoint, first=7)
    colleague_task = teach(store, OTHERS, endpoint="team-lab")
    run(store.folder, "forget", "--annotator", "ben", *options, "--yes")
    assert files_holding(store.folder, WORD) == set()
    assert [copy.content for copy in store.copies.read(colleague_task.id)] == OTHERS


def test_suffix_spares_the_starting_points_and_models_of_another_instance(store):
    points, borrowers = StartingPoints(store), []
    for endpoint in ("team", "team-lab"):
        point, _, files = from_task(store, publish(store, teach(store, OTHERS, endpoint=endpoint)))
        borrowers.append(teach(store, OTHERS, project=2 + len(borrowers)))
        points.put(borrowers[-1].id, point, files)
    output = run(store.folder, "forget", "--project", 1, "--suffix", "lab", "--yes").output
    assert [points.has(task.id) for task in borrowers] == [True, False]
    assert store.tasks.get(1).model and "--suffix '' selects it" in output


def test_erases_a_second_text_that_has_the_same_id(store):
    task = teach(store, OTHERS)
    store.copies.update(task.id, [rename_by_text(Copy(CopyKey("0", "anna", Stage.IN_PROGRESS), PRIVATE))])
    run(store.folder, "forget", "--project", 1, "--document", 0, "--yes")
    assert [copy.content for copy in store.copies.read(task.id)] == OTHERS[1:]


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (["--annotator", "ben"], {(1, "anna", 0), (1, "anna", 1), (2, "anna", 1), (None, "", 0), (None, "", 1)}),
        (["--project", 1, "--document", 0], {(1, "anna", 1), (1, "ben", 1), (2, "anna", 1), (None, "", 1)}),
        (["--project", 1], {(2, "anna", 1), (None, "", 1)}),
    ],
)
def test_erases_the_subjects_records_of_suggestions_and_keeps_those_that_others_need(store, subject, expected):
    task, digests = teach(store, OTHERS[:2]), [compute_text_digest(document.text) for document in OTHERS]
    teach(store, OTHERS[1:2], project=2)
    rows = [(task_id, user, index) for task_id, user in [(1, "anna"), (1, "ben"), (None, "")] for index in (0, 1)]
    for task_id, annotator, index in [*rows, (2, "anna", 1)]:
        output = build_model_output("suggestions", OTHERS[index], task.shape, [])
        store.model_outputs.enqueue(OTHERS[index].text, output, task_id, annotator)
    store.model_outputs.flush()
    run(store.folder, "forget", *subject, "--yes")
    remaining = store.database.execute("SELECT task_id, annotator, text_digest FROM model_outputs")
    assert {(task_id, annotator, digests.index(digest)) for task_id, annotator, digest in remaining} == expected
