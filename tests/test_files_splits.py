"""Splits in directories, archives and datasets, and the files that a command skips."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace

from recommender.errors import WeltError
from recommender.formats import read_documents, write_jsonl
from recommender.formats.sources import Source
from recommender.formats.split_names import assign_splits
from recommender.formats.splits import Corpus
from tests import client, toy

SPLIT_DOCUMENTS = {
    split: [toy.document(f"The {split} fever {n}.", [("fever", "Disease")], complete=True) for n in range(count)]
    for split, count in {"train": 4, "dev": 2, "test": 3}.items()
}


def write_split(path, split):
    write_jsonl(path, ((str(index), document) for index, document in enumerate(SPLIT_DOCUMENTS[split])))
    return path


def get_texts(documents):
    return [document.text for document in documents]


def create_dataset(split):
    import datasets

    return datasets.Dataset.from_list(
        [{"text": d.text, "entities": [{"begin": 0, "end": 3, "label": "X"}]} for d in SPLIT_DOCUMENTS[split]]
    )


@pytest.mark.parametrize(
    "expected",
    [
        {"x_train.jsonl": "train", "x_test.jsonl": "test", "notes.jsonl": None},
        {"en_ewt-ud-train.conllu": "train", "en_ewt-ud-dev.conllu": "dev"},
        {"eng.train": "train", "eng.testa": "dev", "eng.testb": "test"},
        {"CDR_TrainingSet.conll": "train", "CDR_DevelopmentSet.conll": "dev", "CDR_TestSet.conll": "test"},
        {"train.tsv": "train", "devel.tsv": "dev", "train_dev.tsv": None, "test.tsv": "test"},
        {"blood_test_train.jsonl": "train", "blood_test_test.jsonl": "test"},
        {"train_v2/train.jsonl": "train", "train_v2/test.jsonl": "test"},
        {"train/blood_test.jsonl": "train", "test/a.jsonl": "test"},
        {"corpus.jsonl": "train", "corpus_test.jsonl": "test"},
        {"contest.jsonl": None, "constraints.jsonl": None, "device.jsonl": None},
        {"train-1.jsonl": None, "train-2.jsonl": None},
    ],
)
def test_file_names_give_splits(expected):
    members = assign_splits(list(expected), [])
    assert {name: members[name].split if name in members else None for name in expected} == expected


def test_a_keyword_in_one_documents_name_is_no_split():
    assert assign_splits([], ["blood_test.xmi", "train_station.xmi", "letter.xmi"]) == {}


@pytest.mark.parametrize("layout", ["files", "zip", "directories", "zips"])
def test_a_corpus_has_the_same_splits_in_every_layout(tmp_path, layout):
    corpus_path = tmp_path / "corpus"
    for split in SPLIT_DOCUMENTS:
        write_split(corpus_path / (f"x_{split}.jsonl" if layout in ("files", "zip") else f"{split}/a.jsonl"), split)
        if layout == "zips":
            shutil.make_archive(corpus_path / split, "zip", corpus_path / split)
            shutil.rmtree(corpus_path / split)
    location = shutil.make_archive(corpus_path, "zip", tmp_path, "corpus") if layout == "zip" else corpus_path
    assert list(Corpus(location).train_dev_and_test()) == list(SPLIT_DOCUMENTS.values())


def test_split_directories_share_the_type_system_above_them(tmp_path):
    (tmp_path / "TypeSystem.xml").write_text(client.type_system().to_xml())
    for split, documents in SPLIT_DOCUMENTS.items():
        (tmp_path / split).mkdir()
        (tmp_path / split / "blood_test.xmi").write_text(client.to_xmi(documents[0]))
    assert get_texts(Corpus(tmp_path).read("dev")) == ["The dev fever 0."]


def test_dev_and_test_exclude_training_texts(tmp_path):
    write_split(tmp_path / "train.jsonl", "train")
    training_copy = replace(SPLIT_DOCUMENTS["train"][0], text=SPLIT_DOCUMENTS["train"][0].text + "\r\n")
    for split in ("dev", "test"):
        write_jsonl(tmp_path / f"{split}.jsonl", zip("abcd", [training_copy, *SPLIT_DOCUMENTS[split]], strict=False))
    assert list(Corpus(tmp_path).train_dev_and_test()) == list(SPLIT_DOCUMENTS.values())


def test_a_split_that_does_not_exist_is_refused(tmp_path):
    path = write_split(tmp_path / "x_test.jsonl", "test")
    assert len(list(read_documents(path, split="test"))) == 3
    with pytest.raises(WeltError, match="has no train split"):
        list(read_documents(path, split="train"))
    write_split(tmp_path / "x_train.jsonl", "train")
    with pytest.raises(WeltError, match="has no dev split; it has test, train"):
        list(read_documents(tmp_path, split="dev"))


@pytest.fixture
def request_paths(monkeypatch):
    """Points `datasets` at a local server, and records each request to it."""
    import datasets

    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("HF_ENDPOINT", "S3_DATASETS_BUCKET_PREFIX"):
            monkeypatch.setattr(datasets.config, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", True)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        yield paths
        server.shutdown()


@pytest.mark.parametrize("location", ["{}/files", "hf:{}/files", "{}/saved"])
def test_datasets_keep_their_splits_and_are_neither_cached_nor_reported(tmp_path, monkeypatch, request_paths, location):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    parts = {"train": create_dataset("train"), "validation": create_dataset("dev"), "test": create_dataset("test")}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "saved")
    for name, part in parts.items():
        part.to_parquet(tmp_path / f"files/{name}.parquet")
    assert len(list(read_documents(tmp_path / "files/train.parquet"))) == 4
    splits = Corpus(location.format(tmp_path)).train_dev_and_test()
    assert list(map(get_texts, splits)) == list(map(get_texts, SPLIT_DOCUMENTS.values()))
    assert len(list(read_documents(location.format(tmp_path), split="all"))) == 9
    assert (request_paths, (tmp_path / "cache").exists()) == ([], False)


def test_every_skipped_file_is_named(tmp_path, caplog):
    for name in ("a.txt", "b.pdf", "README.md", ".draft.txt", ".DS_Store", "a.txt.gz"):
        (tmp_path / name).write_text("A text.")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert Source(tmp_path, plain_text=True).report_skipped_files() == ["b.pdf"]
    assert [record.args[0] for record in caplog.records] == [".draft.txt", "README.md", "a.txt.gz", "b.pdf", "loop"]


def test_a_linked_directory_is_read_and_a_broken_link_is_named(tmp_path):
    write_split(tmp_path / "elsewhere/a.jsonl", "dev")
    (corpus_path := tmp_path / "corpus").mkdir()
    (corpus_path / "linked").symlink_to(tmp_path / "elsewhere")
    assert len(list(read_documents(corpus_path))) == 2
    (corpus_path / "b.jsonl").symlink_to(tmp_path / "missing")
    with pytest.raises(WeltError, match=r"b\.jsonl cannot be opened"):
        list(read_documents(corpus_path))


def test_a_directory_of_two_project_exports_is_not_read_as_one(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "exportedproject.json").write_text("{}")
    with pytest.raises(WeltError, match=r"\(first, second\); give each of them by itself"):
        list(read_documents(tmp_path))
