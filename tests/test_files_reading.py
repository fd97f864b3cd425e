import gzip
import json
import unicodedata
import zipfile
from collections import Counter
from io import BytesIO

import pytest
from cassis import Cas, TypeSystem, load_cas_from_xmi
from click.testing import CliRunner

from recommender.cli import welt
from recommender.documents import Annotation
from recommender.errors import WeltError
from recommender.formats import file_limits, read_documents, write_jsonl
from recommender.formats.cas import read_cas_download
from recommender.formats.project import LearningRecord, ProjectExport, rejected_annotations
from recommender.formats.vocabulary import read_vocabulary
from recommender.uima.layers import find_layer
from tests import client, toy

GEMTEX = "gemtex-curated-project/project-deid-test-data-1-2025-09-18-160813.zip"
EXPORT = "inception-41/remote-api/export.zip"
FOOD = "foodista-json-cas/foodista_blog_2019_"

# The group, its sentences and tokens, and some of its layers, as the samples' README counts them.
COUNTS = {
    "obama-unlabelled/Wikipedia-Obama.xmi": ("all", 28, 694, {}),
    "benasch-project/example_hgb.zip": ("annotator iprada", 2, 85, {"Span": 50, "Relation": 2}),
    "caesar-latin/de-bello-gallico-1-4.xmi.gz": (
        "all",
        808,
        23579,
        {"Lemma": 497, "POS": 499, "Dependency": 305, "SemClass": 396, "Paticipants": 172, "Spatiality": 135},
    ),
    GEMTEX: ("curated", 44, 704, {"PHI": 82}),
    "llmaix-pdf/anonymization_annotations.zip": ("all", 131, 2759, {"Span": 194, "PdfChunk": 378, "PdfPage": 16}),
    "reichsanzeiger/1820_84_0220.xmi": ("all", 95, 2066, {"NamedEntity": 245}),
    "reichsanzeiger/1841_81_0181.xmi.gz": ("all", 195, 7304, {"NamedEntity": 417}),
    "storytelling-relations/nsp_categories.xmi.gz": ("all", 19, 9225, {"SentenceRelation": 862}),
    f"{FOOD}08_13_northern-british-columbia_abbreviated.json": ("all", 19, 326, {"NamedEntity": 17}),
    f"{FOOD}10_22_lewiston-clarkstons-new-wine-district_abbreviated.json": ("all", 27, 535, {"NamedEntity": 34}),
    "inception-fixtures/relation_test.xmi": ("all", 2, 11, {"MyRelationBase": 4, "MyRelationLayer": 1}),
    "inception-fixtures/emoji.xmi": ("all", 1, 5, {"NamedEntity": 1}),
    "inception-fixtures/html-document.xmi": ("all", 0, 0, {"XmlElement": 6, "XmlTextNode": 9, "Paragraph": 2}),
    EXPORT: ("curated", 2, 14, {"Span": 4}),
    "inception-41/remote-api/partly-admin.zip": ("all", 2, 10, {"Span": 2, "Relation": 1}),
    **{
        f"inception-41/remote-api/a-{name}": ("all", 2, 14, {"Span": 4})
        for name in ("admin.zip", "second.zip", "curation.zip", "curation.json")
    },
}
REFUSALS = {
    "*TypeSystem.xml": "holds a type system; give CAS files",
    "*layer*.json": "a layer definition, not a document; export",
    "*tagset.json": "a tagset, not a document; export",
    "*.json.gz": "a request to a recommender, not a document; export",
    "curated-project-3.6.1.zip": 'annotations are .txt files; export it from INCEpTION with the format "UIMA CAS XMI"',
    "*.zip": "only Java's .ser files; export",
    "exportedproject.json": "holds no annotations",
    "*.xm[il]": "has no type system; put its TypeSystem.xml beside it",
    "*.jsonl": "Line 1 is not a document",
    "*.txt": "A plain text has nothing to import",
    "*.md": "nothing that can be read; give CAS files",
}


def inspect(*arguments):
    return CliRunner().invoke(welt, ["inspect", "--json", *map(str, arguments)], catch_exceptions=False)


def counts(result, group, names):
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)[group]
    types = found["structure"] | {name: layer["annotations"] for name, layer in found["layers"].items()}
    short = {name.rpartition(".")[2]: count for name, count in types.items()}
    return group, found["sentences"], found["tokens"], {name: short.get(name) for name in names}


def labelled(document):
    return [(document.text[begin:end], label) for (begin, end), label in document.spans]


def written(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("name", COUNTS)
def test_samples_have_their_counts(samples, name):
    group, *_, layers = COUNTS[name]
    assert counts(inspect(samples / name), group, layers) == COUNTS[name]


def test_every_other_sample_is_refused_with_its_cause(samples):
    others = [path for path in samples.rglob("*") if path.is_file() and str(path.relative_to(samples)) not in COUNTS]
    assert len(others) > 40
    for path in others:
        result = inspect(path)
        assert result.exit_code == 1, path
        assert next(cause for pattern, cause in REFUSALS.items() if path.match(pattern)) in result.output, path


def test_a_named_type_system_must_be_the_files_own(samples):
    loose = samples / "benasch-project/test_subevents.xmi"
    result = inspect(loose, "--type-system", samples / "benasch-project/example_hgb.zip")
    assert counts(result, "all", ["Span", "Relation"]) == ("all", 1, 181, {"Span": 93, "Relation": 11})
    assert "lacks custom.Relation" in inspect(loose, "--type-system", samples / "caesar-latin/TypeSystem.xml").output


def test_json_and_xmi_of_one_document_read_alike(samples):
    folder = samples / "inception-41/remote-api"
    [(_, from_json)], [(_, from_xmi)] = (read_documents(folder / f"a-curation.{kind}") for kind in ("json", "zip"))
    assert from_json == from_xmi
    assert labelled(from_json)[-1] == ("tremor", "Disease")


def test_a_json_cas_without_the_layer_is_negative_evidence(tmp_path):
    annotated = client.to_xmi(toy.document("A fever.", [("fever", "Disease")]))
    written(tmp_path / "a.json", Cas(TypeSystem(), sofa_string="Nothing\fhere.").to_json())
    written(tmp_path / "b.json", load_cas_from_xmi(annotated, client.type_system()).to_json())
    found = [(document.text, labelled(document), document.complete) for _, document in read_documents(tmp_path)]
    assert found == [("Nothing here.", [], True), ("A fever.", [("fever", "Disease")], True)]


@pytest.mark.parametrize("system", ["macOS", "Windows"])
def test_a_repacked_project_reads_the_same(samples, tmp_path, system):
    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode("utf-8" if system == "macOS" else "cp437"), self.flag_bits

    with zipfile.ZipFile(samples / GEMTEX) as original, zipfile.ZipFile(tmp_path / "again.zip", "w") as again:
        for name in original.namelist():
            if system == "macOS":
                again.writestr(Unflagged(unicodedata.normalize("NFD", f"project/{name}")), original.read(name))
                again.writestr(f"__MACOSX/project/{name}", b"\0\5")
            else:
                again.writestr(Unflagged(f"project/{name}".replace("/", "\\")), original.read(name))
        again.writestr("project/curation/contact.txt/" + (".DS_Store" if system == "macOS" else "Thumbs.db"), b"\0")
    assert dict(read_documents(tmp_path / "again.zip")) == dict(read_documents(samples / GEMTEX))


def test_rejections_come_in_code_points_even_from_an_export_without_a_format(samples):
    folder = samples / "inception-41/remote-api"
    export = ProjectExport(BytesIO((folder / "export-without-format.zip").read_bytes()))
    types, xmi = read_cas_download((folder / "a-admin.zip").read_bytes())
    records = [record for record in export.learning_records if record.document == "a.txt"]
    spans = rejected_annotations(records, xmi.text, find_layer(types, "custom.Span", "label"))
    assert [(xmi.text[b:e], label) for (b, e), label in spans] == [("stomach", "Disease"), ("tremor", "Chemical")]
    relations = rejected_annotations(records, xmi.text, find_layer(types, "custom.Relation", "label"))
    assert relations == (Annotation((0, 7, 26, 32), "causes"),)


@pytest.mark.parametrize(("accepted_at", "stands"), [(1, True), (3, False)])
def test_only_a_later_acceptance_cancels_a_rejection(accepted_at, stands):
    records = [
        LearningRecord("a", client.SPAN, "label", action=action, label="X", begin=0, end=2, timestamp=at)
        for action, at in (("ACCEPTED", accepted_at), ("REJECTED", 2))
    ]
    assert bool(rejected_annotations(records, "ab", find_layer(client.type_system(), client.SPAN, "label"))) == stands


def test_control_characters_of_xml_1_1_become_spaces(tmp_path):
    xmi = (
        client.to_xmi(toy.document("a~b fever", [("fever", "Disease")])).replace("~", "&#12;").replace("1.0", "1.1", 1)
    )
    written(tmp_path / "TypeSystem.xml", client.type_system().to_xml())
    [(_, document)] = read_documents(written(tmp_path / "a.xmi", xmi))
    assert (document.text, labelled(document)) == ("a b fever", [("fever", "Disease")])


def test_archives_that_expand_too_far_or_are_cut_short_are_refused(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.xmi", bytes(100 * 2**20))
    assert "expands to over 200 times" in inspect(tmp_path / "bomb.zip").output
    assert "cut short" in inspect(written(tmp_path / "cut.zip", (tmp_path / "bomb.zip").read_bytes()[:999])).output
    for limit in ("MAX_JSON_CAS_BYTES", "MAX_RECORD_LENGTH"):
        monkeypatch.setattr(file_limits, limit, 2**20)
    for name in ("a.json.gz", "a.jsonl.gz"):
        assert "more than 1 MB" in inspect(written(tmp_path / name, gzip.compress(b" " * 2**21))).output


def test_a_corpus_gives_spans_relations_and_concepts(shared):
    documents = [document for _, document in read_documents(shared / "corpora/conll04/test.jsonl.gz")]
    assert [len(documents), sum(len(d.spans) for d in documents), sum(len(d.relations) for d in documents)] == [
        288,
        1079,
        422,
    ]
    concepts = read_documents(shared / "corpora/ncbi-disease/test.jsonl.gz", feature="concept")
    assert len(Counter(label for _, document in concepts for _, label in document.spans)) > 100


def test_json_lines_round_trip(tmp_path):
    doubtful = (Annotation((0, 2), "Drug"),)
    documents = {
        "a": toy.document("💊 x causes y", [("x", "Drug"), ("y", "")], [("x", "y", "causes")], complete=True),
        "b": toy.document("no\u2028thing", rejected=doubtful, disputed=doubtful),
    }
    write_jsonl(tmp_path / "out.jsonl.gz", documents.items())
    assert dict(read_documents(tmp_path / "out.jsonl.gz")) == documents


@pytest.mark.parametrize(
    "content",
    [
        "-DOCSTART- -X- O\n\nAda NNP B-PER\nKing NNP I-PER\nleft VBD O\nRome NNP B-LOC\n\n# SYM O\n",
        "\ufeffAda\tI-PER\r\nKing\tI-PER\r\nleft\tO\r\nRome\tI-LOC",
        "# text = Ada\nAda  B-PER\nKing  E-PER\nleft  O\nRome  S-LOC\n\n\n",
        "#\tsource\t[2009]\n1\tAda\tB-PER\tO\n2\tKing\tI-PER\tO\n3\tleft\tO\tO\n4\tRome\tO\tB-LOC\n",
    ],
)
def test_conll_dialects(tmp_path, content):
    [(_, document)] = read_documents(written(tmp_path / "train.txt", content))
    assert labelled(document) == [("Ada King", "PER"), ("Rome", "LOC")]


def test_conll_u_gives_a_part_of_speech_for_each_word(tmp_path):
    rows = [("1-2", "im", "_"), ("1", "in", "ADP"), ("2", "dem", "DET"), ("3", "dem", "DET")]
    content = "".join("\t".join([number, word, "_", tag, *"______"]) + "\n" for number, word, tag in rows)
    [(_, document)] = read_documents(written(tmp_path / "a.conllu", content))
    assert labelled(document) == [("in", "ADP"), ("dem", "DET"), ("dem", "DET")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.conll", "Ada B-PER\nleft\n", "Line 2 has 1 column"),
        ("a.conll", "Zoë B-PER\n".encode("cp1252"), "name its --encoding"),
        ("a.jsonl", '{"text": "a", "entities": [{"begin": 0, "end": 2}]}', "do not fit"),
        ("a.jsonl", '\n{"text": "a", "entities": [], "relations": [{"head": 0, "tail": -1}]}', "Line 2 .* index"),
    ],
)
def test_a_bad_line_is_named(tmp_path, name, content, cause):
    with pytest.raises(WeltError, match=cause):
        list(read_documents(written(tmp_path / name, content)))


def test_hugging_face_datasets(tmp_path):
    import datasets

    nameless = datasets.Dataset.from_dict({"tokens": [["Ada", "King", "left"]], "ner_tags": [[1, 2, 0]]})
    named = nameless.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=["O", "B-PER", "I-PER"])))
    datasets.DatasetDict(train=named, test=nameless).save_to_disk(tmp_path / "saved")
    (tmp_path / "repository").mkdir()
    named.to_parquet(tmp_path / "repository/train.parquet")
    for source in (tmp_path / "saved", tmp_path / "repository/train.parquet", f"hf:{tmp_path / 'repository'}"):
        assert [labelled(document) for _, document in read_documents(source)] == [[("Ada King", "PER")]]
    for split, cause in (("test", "does not name them"), ("dev", r"no split 'dev'.*\(train, test\)")):
        with pytest.raises(WeltError, match=cause):
            list(read_documents(tmp_path / "saved", split=split))


@pytest.mark.parametrize(
    "content",
    [
        "D1\tfever, high\nD2\trash\n",
        '\ufeffid,name\r\nD1,"fever, high"\r\n,\r\nD2,rash\r\n',
        "Our terms, 2026\n\nid;;name\nD1;;fever,\xa0high\nD2;;rash\n",
        "Preferred Label;Class ID;note\nfever, high;D1;\nrash;D2;itchy",
    ],
)
def test_vocabulary_dialects(tmp_path, content):
    assert read_vocabulary(written(tmp_path / "v.csv", content)) == [("D1", "fever, high"), ("D2", "rash")]


@pytest.mark.parametrize(
    "content", ["D2,rash\nD1,fever, high\n", "D2,rash\nD1\n", "rash,D2\nhigh fever,D1", 'D2,rash\nD1,"fever']
)
def test_a_doubtful_vocabulary_row_is_named(tmp_path, content):
    with pytest.raises(WeltError, match="Line 2"):
        read_vocabulary(written(tmp_path / "v.csv", content))
