"""The files in `typesystems`, and the project that is made of them."""

import json
import subprocess
from importlib.resources import files
from io import BytesIO
from zipfile import ZipFile

import pytest
from cassis import load_typesystem

from recommender.settings import Settings
from recommender.setup.examples import read_examples
from recommender.setup.starter import Starter
from recommender.store.project_urls import ProjectUrls
from recommender.store.store import Store
from recommender.uima.layers import find_layer
from recommender.uima.reading import read_document
from recommender.uima.xmi import Xmi
from tests import toy
from tests.fresh_inception import fresh_inception
from tests.processes import WELT, environment, free_port
from typesystems import VARIANTS

every_variant = pytest.mark.parametrize("variant", VARIANTS)


def welt_starter(*arguments, **settings):
    command = [WELT, "starter", *map(str, arguments)]
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True, timeout=300)


def account(port, password="right"):
    return {"inception_url": f"http://127.0.0.1:{port}", "inception_user": "admin", "inception_password": password}


def urls(project):
    return [json.loads(recommender["traits"])["remoteUrl"] for recommender in project["recommenders"]]


@every_variant
def test_type_system_and_tagsets_equal_the_layers(variant):
    folder, layers = files("typesystems") / variant, Starter(variant).layers
    expected = {layer["name"]: {f["name"]: f["type"] for f in layer["features"]} for layer in layers}
    expected[layers[1]["name"]] |= dict.fromkeys(("Governor", "Dependent"), layers[1]["attach_type"]["name"])
    types = load_typesystem(BytesIO((folder / "TypeSystem.xml").read_bytes())).get_types()
    found = {t.name: {f.name: f.rangeType.name for f in t.features} for t in types if not t.name.startswith("uima.")}
    assert found == expected
    tagsets = [json.loads((folder / f"{layer['uiName'].lower()}-tagset.json").read_bytes()) for layer in layers]
    assert tagsets == [feature["tag_set"] for layer in layers for feature in layer["features"]]


def test_markup_becomes_offsets():
    markup = "[Rash](D) follows [folic acid](C). | 2 causes 1\nNo [fever](D).\n\nQuiet.\n"
    spans, relations = [("Rash", "D"), ("folic acid", "C"), ("fever", "D")], [("folic acid", "Rash", "causes")]
    assert read_examples(markup) == [
        toy.document("Rash follows folic acid.\nNo fever.\n", spans, relations),
        toy.document("Quiet.\n"),
    ]


@every_variant
def test_examples_show_every_tag_and_no_other(variant):
    starter = Starter(variant)
    for layer in starter.layers:
        task = find_layer(starter.type_system, layer["name"], "label")
        documents = [read_document(Xmi(xmi), task) for xmi in starter.examples.values()]
        labels = [label for d in documents for _, label in (d.relations if task.relational else d.spans)]
        assert set(labels) == {tag["tag_name"] for tag in layer["features"][0]["tag_set"]["tags"]}
        assert min(map(labels.count, labels)) >= 5
        assert not any(set(d.text) & set("[]|") for d in documents)


@every_variant
def test_has_what_made_the_recorded_starter_work(variant, samples):
    recorded = json.loads((samples / "inception-41/starter/exportedproject.json").read_bytes())
    archive = ZipFile(BytesIO(Starter(variant).archive("http://127.0.0.1:15000/tok/ent", "admin")))
    project = json.loads(archive.read("exportedproject.json"))
    assert project.keys() >= recorded.keys()
    assert project["default-preferences"] == recorded["default-preferences"]
    assert project["project_permissions"] == recorded["project_permissions"][:3]
    for recommender in project["recommenders"]:
        assert recommender | {"name": "ent", "layerName": "custom.Span"} == recorded["recommenders"][0]
    sources = {f"source/{document['name']}" for document in project["source_documents"]}
    assert sources == set(archive.namelist()) - {"exportedproject.json"}
    assert len(project["annotation_documents"]) > len(sources)


def test_writes_a_private_zip_for_a_server_that_has_yet_to_start(tmp_path):
    out = tmp_path / "starter.zip"
    result = welt_starter("--out", out, "--variant", "general", data_dir=tmp_path, public_url="http://127.0.0.1:1/w/")
    (token,) = (url.token for url in ProjectUrls(Settings(data_dir=tmp_path)).list_active())
    assert urls(json.loads(ZipFile(out).read("exportedproject.json"))) == [f"http://127.0.0.1:1/w/{token}/team"] * 2
    assert token not in result.stdout
    assert out.stat().st_mode & 0o077 == 0


def test_upload_returns_once_both_models_serve(server):
    with fresh_inception() as (port, projects):
        result = welt_starter(
            "--upload", **server.settings | {"token": ""}, **account(port), inception_suffix="starter"
        )
    assert result.returncode == 0, result.stderr
    (url,) = ProjectUrls(Settings(data_dir=server.folder)).list_active()
    assert url.projects == [("starter", 0)]
    assert urls(projects[0]) == [f"{server.root}/{url.token}/team-starter"] * 2
    store = Store(server.folder)
    tasks = [task for task in store.tasks.all() if task.key.endpoint == "team-starter"]
    assert [(task.shape.relational, task.model.version) for task in tasks] == [(False, 1), (True, 1)]
    assert set(store.documents(tasks[0])) == {str(number) for number in range(43, 53)}


def test_uploads_nothing_that_could_not_work(server, tmp_path):
    with fresh_inception() as (port, projects):
        for mistake, advice in [
            ({"token": "other"}, "WELT_TOKEN"),
            ({"data_dir": tmp_path}, "start `welt serve`"),
            ({"server_url": f"http://127.0.0.1:{free_port()}"}, "does not answer"),
            ({"inception_password": "wrong"}, "WELT_INCEPTION_PASSWORD"),
            ({"inception_url": ""}, "WELT_INCEPTION_URL"),
        ]:
            result = welt_starter("--upload", **server.settings | account(port) | mistake)
            assert (result.returncode, advice in result.stderr, projects) == (1, True, {}), result.stderr
            assert server.settings["token"] not in result.stderr
    assert "--out FILE" in welt_starter(data_dir=tmp_path).stderr
