"""The XML fast path, held equal to cassis."""

import gzip
import json
import warnings
from io import BytesIO

import pytest
from cassis import Cas, TypeSystem, load_cas_from_xmi
from hypothesis import given
from hypothesis import strategies as st

from recommender.documents import Annotation, Document, Suggestion
from recommender.errors import WeltError
from recommender.server.received import receive
from recommender.uima.layers import SENTENCE, TOKEN, find_layer, is_structure, own_features, read_type_system
from recommender.uima.reading import read_document
from recommender.uima.writing import write_suggestions
from recommender.uima.xmi import Reply, Xmi
from tests import client, toy

LOOSE = [
    ("obama-unlabelled/Wikipedia-Obama.xmi", "obama-unlabelled/INCEpTION_TypeSystem.xml"),
    ("caesar-latin/de-bello-gallico-1-4.xmi.gz", "caesar-latin/TypeSystem.xml"),
    ("reichsanzeiger/1820_84_0220.xmi", "reichsanzeiger/TypeSystem.xml"),
    ("reichsanzeiger/1841_81_0181.xmi.gz", "reichsanzeiger/TypeSystem.xml"),
    ("storytelling-relations/nsp_categories.xmi.gz", "storytelling-relations/TypeSystem.xml"),
    ("inception-fixtures/relation_test.xmi", "inception-fixtures/TypeSystem.xml"),
    ("inception-fixtures/emoji.xmi", "inception-fixtures/TypeSystem.xml"),
]


def contents(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def by_cassis(cas, layer):
    def offsets(annotation):
        return annotation.begin, annotation.end

    for found in cas.select(layer.name):
        value = getattr(found, {"type": "type_"}.get(layer.feature, layer.feature))
        items = value.elements or [] if hasattr(value, "elements") else None
        if layer.kind == "link":
            yield from (Annotation(offsets(found) + offsets(link.target), link.role or "") for link in items or [])
            continue
        position = offsets(found.Governor) + offsets(found.Dependent) if layer.relational else offsets(found)
        labels = items if items is not None else ["true" if value is True else value]
        yield from (Annotation(position, label) for label in [label for label in labels if label] or [""])


def assert_reads_like_cassis(xml, type_system_xml):
    types = read_type_system(type_system_xml)
    with warnings.catch_warnings(action="ignore"):
        cas = load_cas_from_xmi(BytesIO(xml), types)
    xmi = Xmi(xml.decode())
    used = {
        annotation.type.name for annotation in cas.select_all_annotations() if not is_structure(annotation.type.name)
    }
    for name in used | {TOKEN}:
        for feature in own_features(types.get_type(name)):
            try:
                layer = find_layer(types, name, feature)
            except WeltError:
                continue
            document = read_document(xmi, layer)
            assert document.text == cas.sofa_string
            assert document.tokens == tuple(sorted({(t.begin, t.end) for t in cas.select(TOKEN)}))
            assert document.sentences == tuple(sorted({(s.begin, s.end) for s in cas.select(SENTENCE)}))
            assert set(document.relations if layer.relational else document.spans) == set(by_cassis(cas, layer))
            yield layer


def test_every_captured_request_reads_as_in_cassis(samples):
    kinds = set()
    for path in sorted(samples.rglob("*.json.gz")):
        body = json.loads(contents(path))
        for sent in body.get("documents") or [body["document"]]:
            layers = assert_reads_like_cassis(sent["xmi"].encode(), body["typeSystem"].encode())
            kinds |= {(layer.kind, layer.values) for layer in layers}
    assert kinds == {("span", v) for v in ("string", "strings", "boolean")} | {
        ("relation", "string"),
        ("link", "string"),
    }


@pytest.mark.parametrize(("xmi", "type_system"), LOOSE)
def test_every_sample_file_reads_as_in_cassis(samples, xmi, type_system):
    assert list(assert_reads_like_cassis(contents(samples / xmi), contents(samples / type_system)))


def layer_of(name):
    return find_layer(read_type_system(client.type_system().to_xml().encode()), name, "label")


@st.composite
def awkward_documents(draw):
    text = draw(st.text("ab é\n\r\t<&\"'💊\U0001d518\u200b", min_size=1, max_size=30))
    offsets = st.lists(st.integers(0, len(text)), min_size=2, max_size=2).map(lambda pair: tuple(sorted(pair)))
    labels = st.text('x<&"\n💊', min_size=1, max_size=3)
    spans = sorted(Annotation(*span) for span in draw(st.dictionaries(offsets, labels, min_size=1, max_size=4)).items())
    ends = st.sampled_from([span.position for span in spans])
    relations = sorted(
        Annotation(a + b, label) for a, b, label in draw(st.sets(st.tuples(ends, ends, labels), max_size=3))
    )
    return Document(text, ((0, len(text)),), ((0, len(text)),), tuple(spans), tuple(relations))


@given(awkward_documents(), st.sampled_from([client.SPAN, client.RELATION]))
def test_offsets_and_labels_survive_both_ways(document, name):
    layer, xmi = layer_of(name), Xmi(client.to_xmi(document))
    assert read_document(xmi, layer).spans == document.spans
    assert read_document(xmi, layer_of(client.RELATION)) == document

    annotations = document.relations if layer.relational else document.spans
    suggestions = [Suggestion(annotation, 0.5, "a <b>") for annotation in annotations]
    template = receive(client.to_xmi(document), layer).template
    write_suggestions(Reply(template), layer, suggestions)  # An earlier reply leaves no trace.
    write_suggestions(xmi := Reply(template), layer, suggestions)
    reply = xmi.serialise()
    assert sorted(client.suggestions_in(reply, name)) == suggestions
    assert read_document(Xmi(reply), layer_of(client.RELATION)) == document


def test_a_relation_layer_for_any_span_joins_different_layers():
    types = TypeSystem()
    for name in ("custom.Drug", "custom.Event", "custom.Link", TOKEN):
        types.create_feature(types.create_type(name), "label", "uima.cas.String")
    for end in ("Governor", "Dependent"):
        types.create_feature("custom.Link", end, "uima.tcas.Annotation")
    cas = Cas(types, sofa_string="zinc helps", sofa_mime="text")
    for name, begin, end, label in (("custom.Drug", 0, 4, "Metal"), ("custom.Event", 5, 10, None), (TOKEN, 0, 4, None)):
        cas.add(types.get_type(name)(begin=begin, end=end, label=label))
    layer, xmi = find_layer(types, "custom.Link", "label"), Xmi(cas.to_xmi())
    assert read_document(xmi, layer).spans == (((0, 4), "Metal"), ((0, 4), "custom.Drug"), ((5, 10), "custom.Event"))

    write_suggestions(xmi, layer, [Suggestion(Annotation((5, 10, 0, 4), "agent"), 0.5, "")])
    (link,) = load_cas_from_xmi(xmi.serialise(), types).select("custom.Link")
    assert (link.Governor.type.name, link.Dependent.type.name) == ("custom.Event", "custom.Drug")


def test_relations_point_at_copies_that_follow_the_requests_annotations():
    (document,) = toy.corpus(1)
    request = client.to_xmi(document)
    xmi, sent = Reply(receive(request, layer_of(client.RELATION)).template), request.count(" end=")
    write_suggestions(xmi, layer_of(client.RELATION), [Suggestion(r, 0.5, "") for r in document.relations])
    reply = Xmi(xmi.serialise())
    suggested = [e for _, e in reply.select({client.RELATION}) if e.get(client.PREDICTED)]
    assert len(suggested) == len(document.relations) > 0
    for endpoint in (reply.resolve(e.get(end)) for e in suggested for end in ("Governor", "Dependent")):
        assert len(endpoint.xpath("preceding-sibling::*[@end]")) >= sent
        assert endpoint.get("label") in ("Drug", "Disease")
