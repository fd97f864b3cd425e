import json
import zipfile

import pytest
from cassis import load_cas_from_xmi, load_typesystem
from click.testing import CliRunner
from msgspec.structs import replace

from recommender.cli import welt as command
from recommender.documents import Annotation
from recommender.formats import read_documents, write_jsonl
from recommender.formats.cas import read_cas_download
from recommender.server.intake import Intake
from recommender.server.protocol import TrainRequest, decode
from recommender.store.copies import Stage
from recommender.store.store import Store
from recommender.uima.authoring import write_annotations
from recommender.uima.layers import find_layer
from tests import client, toy

SPANS = ("--project", 1, "--layer", client.SPAN, "--feature", "label")
RELATIONS = ("--project", 1, "--layer", client.RELATION, "--feature", "label")
EXPORT = "inception-41/remote-api/export.zip"


def runner(folder, encoder=None):
    (folder / "data").mkdir(exist_ok=True)

    def run(*arguments, fails=False):
        settings = {"WELT_DATA_DIR": str(folder / "data"), "WELT_ENCODER": encoder and str(encoder)}
        result = CliRunner().invoke(command, list(map(str, arguments)), env=settings, catch_exceptions=False)
        assert result.exit_code == fails, result.output
        return result.output

    run.folder = folder / "data"
    return run


def corpus_file(path, count, seed=0):
    path.parent.mkdir(exist_ok=True)
    write_jsonl(path, ((str(n), replace(d, complete=True)) for n, d in enumerate(toy.corpus(count, seed))))
    return path


@pytest.fixture
def welt(tmp_path):
    return runner(tmp_path)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data")


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("taught")
    welt, corpus = runner(folder, tiny_encoder), corpus_file(folder / "toy.jsonl", 30)
    welt("import", corpus, *SPANS)
    welt("import", corpus, *RELATIONS, "--from-layer", "relations")
    return welt


def test_a_project_is_imported_with_its_stages(welt, store, samples):
    assert "learns at its next start" in welt("import", samples / EXPORT, *SPANS)
    copies = {(k.document.rpartition("/")[2], k.annotator, k.stage): c for k, c, _ in store.copies.read(1)}
    assert {key: content.complete for key, content in copies.items()} == {
        ("a.txt", "CURATION_USER", Stage.CURATED): True,
        ("a.txt", "admin", Stage.FINISHED): True,
        ("a.txt", "second", Stage.FINISHED): True,
        ("a.txt", "admin", Stage.REJECTIONS): False,
        ("example.xmi", "", Stage.PREANNOTATED): False,
        ("partly.xmi", "", Stage.PREANNOTATED): False,
        ("partly.xmi", "admin", Stage.IN_PROGRESS): False,
    }
    assert len(copies["a.txt", "admin", Stage.REJECTIONS].rejected) == 2
    welt("import", samples / EXPORT, *RELATIONS)
    assert store.tasks.get(2).shape.cross_sentence


def test_a_personal_task_gets_nobody_elses_work(welt, store, samples):
    welt("import", samples / EXPORT, *SPANS, "--annotator", "second")
    assert {key.annotator for key in store.copies.stamps(1)} == {"", "second"}


def test_training_requests_leave_imports_alone(welt, store, samples):
    welt("import", samples / EXPORT, *SPANS)
    imported, admin = set(store.copies.stamps(1)), client.Client("", 1, user="admin")
    body = admin.body(documents=[admin.entry(0, toy.corpus(1)[0])])
    Intake(store).train("team", decode(json.dumps(body).encode(), TrainRequest))
    assert imported < set(store.copies.stamps(1))


def test_an_import_is_repeated_replaced_and_removed(welt, store, tmp_path):
    path = corpus_file(tmp_path / "train.jsonl", 5)
    welt("import", path, *SPANS)
    before = store.tasks.get(1)
    assert "nothing changed" in welt("import", path)
    assert "another --name" in welt("import", corpus_file(tmp_path / "other/train.jsonl", 5, seed=1), fails=True)
    path.write_text(path.read_text() + "{")
    assert "Line 6" in welt("import", path, fails=True)
    assert store.tasks.get(1) == before

    welt("import", corpus_file(path, 3), "--partial")
    assert [document.complete for document in store.documents(before).values()] == [False] * 3
    assert "'train.jsonl'" in welt("import", "--remove", "trian", fails=True)
    welt("import", "--remove", "train.jsonl")
    assert not store.documents(before)


def test_an_ambiguous_choice_lists_the_options(welt, samples, tmp_path):
    assert "--project" in welt("import", samples / EXPORT, fails=True)
    assert "--layer custom.Span --feature tags" in welt("import", samples / EXPORT, "--project", 1, fails=True)
    for layer in ("Stem", "Topic"):
        welt("import", samples / EXPORT, "--project", 1, "--layer", layer)
    assert "--project 1 --layer custom.Topic" in welt("export", "--out", tmp_path / "a.jsonl", fails=True)
    assert "custom.Stem" in welt("export", "--layer", "Stem", "--out", tmp_path / "a.jsonl")


def test_an_export_is_what_the_task_learns_from(welt, store, samples, tmp_path):
    welt("import", samples / EXPORT, *RELATIONS)
    welt("export", "--out", tmp_path / "out.jsonl")
    assert dict(read_documents(tmp_path / "out.jsonl")) == store.documents(store.tasks.get(1)) != {}


def test_a_vocabulary_is_set_and_removed(welt, store, tmp_path):
    welt("import", corpus_file(tmp_path / "a.jsonl", 2), *SPANS)
    (tmp_path / "v.tsv").write_text("D1\tfièvre\n", "utf-16")
    revision = store.tasks.get(1).revision
    welt("vocabulary", tmp_path / "v.tsv", "--encoding", "utf-16")
    assert json.loads(store.vocabulary_path(1).read_bytes()) == [["D1", "fièvre"]]
    welt("vocabulary", "--remove")
    assert not store.vocabulary_path(1).exists()
    assert store.tasks.get(1).revision == revision + 2


def test_texts_become_xmi_with_entities_and_relations(taught, tmp_path):
    with zipfile.ZipFile(tmp_path / "texts.zip", "w") as archive:
        archive.writestr("../../a.txt", "Case 💊.\r\nHere aspirin causes fever.")
        archive.writestr("empty.txt", "")
        archive.writestr("latin.txt", "fièvre".encode("cp1252"))
    out = tmp_path / "deep/out"
    assert "1 file(s) were skipped" in taught("predict", tmp_path / "texts.zip", "--out", out, fails=True)
    first, second = sorted(tmp_path.rglob("*.xmi"))
    assert first.parent == second.parent == out
    cas = load_cas_from_xmi(first, load_typesystem(out / "TypeSystem.xml"))
    assert [(r.Governor.get_covered_text(), r.label, r.Dependent.label) for r in cas.select(client.RELATION)] == [
        ("aspirin", "causes", "Disease")
    ]
    assert "\r\n" in cas.sofa_string
    assert client.PREDICTED not in first.read_text()
    assert "in the way" in taught("predict", tmp_path / "texts.zip", "--out", out, fails=True)


def test_a_file_in_an_unsupported_format_is_named_and_fails_the_prediction(taught, tmp_path, caplog):
    for name in ("a.txt", "b.docx"):
        (tmp_path / name).write_text("Here aspirin causes fever.")
    assert "1 file(s) were skipped" in taught("predict", tmp_path, "--out", tmp_path / "out.jsonl", fails=True)
    assert "'b.docx'" in caplog.text
    assert [name for name, _ in read_documents(tmp_path / "out.jsonl")] == ["a.txt"]
    assert "is an input" in taught("predict", tmp_path, "--out", tmp_path / "out.jsonl", fails=True)


def test_a_cas_keeps_its_annotations_and_has_empty_ones_filled(taught, tmp_path):
    document = toy.document("Here aspirin causes fever. Here heparin and rash.", [("aspirin", ""), ("rash", "Mine")])
    (tmp_path / "a.xmi").write_text(client.to_xmi(document))
    (tmp_path / "TypeSystem.xml").write_text(client.type_system().to_xml())
    taught("predict", tmp_path / "a.xmi", "--out", tmp_path / "out")
    cas = load_cas_from_xmi(tmp_path / "out/a.xmi", client.type_system())
    assert [span.label for span in cas.select(client.SPAN)] == ["Drug", "Disease", "Drug", "Mine"]


def test_a_corpus_is_predicted_from_its_text_alone(taught, tmp_path):
    gold = toy.document("Here aspirin causes fever.", [("Here", "Wrong")], complete=True)
    write_jsonl(tmp_path / "in.jsonl", [("x", gold)])
    taught("predict", tmp_path / "in.jsonl", "--out", tmp_path / "out.jsonl")
    expected = toy.document(gold.text, [("aspirin", "Drug"), ("fever", "Disease")], [("aspirin", "fever", "causes")])
    assert dict(read_documents(tmp_path / "out.jsonl")) == {"x": replace(expected, complete=True)}


def test_values_and_links_join_the_annotation_that_is_there(samples):
    types, xmi = read_cas_download((samples / "inception-41/remote-api/partly-admin.zip").read_bytes())
    write_annotations(xmi, find_layer(types, "custom.Span", "tags"), [Annotation((0, 9), "new")])
    write_annotations(xmi, find_layer(types, "custom.Span", "negated"), [Annotation((20, 26), "true")])
    write_annotations(xmi, find_layer(types, "custom.Event", "args"), [Annotation((12, 19, 20, 26), "effect")])
    cas = load_cas_from_xmi(xmi.serialise(), types)
    (drug, disease), (event,) = cas.select("custom.Span"), cas.select("custom.Event")
    assert (drug.tags.elements, disease.negated) == (["generic", "new"], True)
    assert [link.role for link in event.args.elements] == ["cause", "effect"]


def test_a_running_server_learns_an_import(server, project, tmp_path):
    result = server.welt("import", corpus_file(tmp_path / "toy.jsonl", 30), "--project", project, *SPANS[2:])
    assert "The server learns it now" in result.stdout, result.stderr
    (tmp_path / "a.txt").write_text("Here aspirin causes fever.")
    result = server.welt("predict", tmp_path / "a.txt", "--project", project, "--out", tmp_path / "a.jsonl")
    assert "with 2 new" in result.stdout, result.stderr


def test_a_term_list_alone_preannotates(welt, tmp_path):
    (tmp_path / "terms.tsv").write_text("aspirin\tDrug\n")
    (tmp_path / "a.txt").write_text("Here aspirin causes fever.")
    welt("start-from", "--terms", tmp_path / "terms.tsv", *SPANS)
    welt("predict", tmp_path / "a.txt", "--out", tmp_path / "a.jsonl")
    assert [document.spans for _, document in read_documents(tmp_path / "a.jsonl")] == [(Annotation((5, 12), "Drug"),)]


def test_a_taught_task_goes_before_one_that_has_only_a_starting_point(tmp_path, tiny_encoder):
    welt = runner(tmp_path, tiny_encoder)
    (tmp_path / "terms.tsv").write_text("here\tPlace\n")
    welt("import", corpus := corpus_file(tmp_path / "a.jsonl", 3), *SPANS)
    welt("start-from", "--terms", tmp_path / "terms.tsv", "--project", 2, "--layer", "a.Other", "--feature", "label")
    assert f"new {client.SPAN}.label" in welt("predict", corpus, "--out", tmp_path / "b.jsonl")


def test_concepts_survive_an_export_and_are_not_read_from_where_they_are_not(welt, tmp_path):
    entities = [{"begin": 0, "end": 5, "label": "Disease", "concept": "D005334"}]
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "Fever rose.", "entities": entities}))
    assert "labels: 'D005334' 1." in welt("import", tmp_path / "a.jsonl", *SPANS, "--from-feature", "concept")
    welt("export", "--out", tmp_path / "b.jsonl")
    assert "has a concept" in welt("import", tmp_path / "b.jsonl", "--from-feature", "concept", fails=True)
    assert "labels: 'D005334' 1." in welt("import", tmp_path / "b.jsonl")


def test_predicting_leaves_the_servers_cache_alone(taught, tmp_path):
    taught("predict", corpus_file(tmp_path / "a.jsonl", 1), "--out", tmp_path / "learned.jsonl")
    before = set((cache := Store(taught.folder).cache_folder).iterdir())
    taught("predict", corpus_file(tmp_path / "b.jsonl", 3, seed=2), "--out", tmp_path / "new.jsonl")
    assert before and set(cache.iterdir()) == before


def test_documents_keep_their_order_and_a_file_each_across_groups(taught, tmp_path, monkeypatch):
    monkeypatch.setattr("recommender.grouping._GROUP_DOCUMENTS", 2)
    documents = toy.corpus(5, seed=1)
    write_jsonl(tmp_path / "in.jsonl", (("same", document) for document in documents))
    taught("predict", tmp_path / "in.jsonl", "--out", tmp_path / "out")
    types = load_typesystem(tmp_path / "out/TypeSystem.xml")
    paths = (tmp_path / f"out/same{ending}.xmi" for ending in ("", "-2", "-3", "-4", "-5"))
    assert [load_cas_from_xmi(path, types).sofa_string for path in paths] == [d.text for d in documents]
