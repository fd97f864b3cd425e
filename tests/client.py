"""INCEpTION's side of the protocol, written with cassis so that it shares no XML code with the server."""

import time
from functools import cache

import requests
from cassis import Cas, TypeSystem, load_cas_from_xmi

from recommender.documents import Annotation, Suggestion

SPAN, RELATION = "custom.Span", "custom.Relation"
TOKEN = "de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Token"
SENTENCE = "de.tudarmstadt.ukp.dkpro.core.api.segmentation.type.Sentence"
METADATA = "de.tudarmstadt.ukp.clarin.webanno.api.type.CASMetadata"
PREDICTED = "inception_internal_predicted"


@cache
def type_system():
    types = TypeSystem()
    types.create_type(TOKEN)
    types.create_type(SENTENCE)
    types.create_feature(types.create_type(METADATA), "lastChangedOnDisk", "uima.cas.Long")
    for name in (SPAN, RELATION):
        layer = types.create_type(name)
        for feature, kind in {
            "label": "String",
            "label_score": "Double",
            "label_score_explanation": "String",
            "label_correction": "Boolean",
        }.items():
            types.create_feature(layer, feature, f"uima.cas.{kind}")
        types.create_feature(layer, PREDICTED, "uima.cas.Boolean")
    for end in ("Governor", "Dependent"):
        types.create_feature(RELATION, end, SPAN)
    return types


def to_xmi(document, changed=None):
    cas = Cas(type_system(), sofa_string=document.text, sofa_mime="text")

    def add(type_name, offsets, **features):
        cas.add(annotation := type_system().get_type(type_name)(begin=offsets[0], end=offsets[1], **features))
        return annotation

    for type_name, segments in ((SENTENCE, document.sentences), (TOKEN, document.tokens)):
        for offsets in segments:
            add(type_name, offsets)
    spans = {position: add(SPAN, position, label=label or None) for position, label in document.spans}
    for position, label in document.relations:
        add(RELATION, position[2:], label=label or None, Governor=spans[position[:2]], Dependent=spans[position[2:]])
    if changed is not None:
        add(METADATA, (0, 0), lastChangedOnDisk=changed)
    return cas.to_xmi()


def suggestions_in(xmi, layer=SPAN):
    def position(found):
        if layer != RELATION:
            return found.begin, found.end
        # cassis leaves the offsets of annotations that are not indexed, such as copied endpoints, in UTF-16.
        text = found.sofa.sofaString.encode("utf-16-le")
        offsets = (offset for end in (found.Governor, found.Dependent) for offset in (end.begin, end.end))
        return tuple(len(text[: 2 * offset].decode("utf-16-le")) for offset in offsets)

    return [
        Suggestion(Annotation(position(found), found.label or ""), found.label_score, found.label_score_explanation)
        for found in load_cas_from_xmi(xmi, type_system()).select(layer)
        if found.get(PREDICTED)
    ]


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Waited in vain."
        time.sleep(0.05)
    return result


class Client:
    """One recommender of one project, as one user."""

    def __init__(self, url, project, layer=SPAN, user="anna", **metadata):
        self.url, self.project, self.layer, self.user = url, project, layer, user
        self.metadata = {"layer": layer, "feature": "label", "projectId": project, "anchoringMode": "tokens"} | metadata

    def body(self, **fields):
        return {"typeSystem": type_system().to_xml(), "metadata": self.metadata, **fields}

    def entry(self, number, document, changed=None):
        return {"xmi": to_xmi(document, changed), "documentId": number, "userId": self.user}

    def post(self, verb, **fields):
        return requests.post(f"{self.url}/{verb}", json=self.body(**fields), timeout=120)

    def train(self, documents, changed=None, wait=True):
        reply = self.post("train", documents=[self.entry(n, d, changed) for n, d in enumerate(documents)])
        assert reply.status_code == 204, reply.text
        if wait:
            self.settle()

    def predict(self, document, number=999, changed=None, **fields):
        reply = self.post("predict", document=self.entry(number, document, changed), **fields)
        assert reply.status_code == 200, reply.text
        return suggestions_in(reply.json()["document"], self.layer)

    def settle(self):
        wait_for(lambda: not requests.get(f"{self.url}/status", timeout=30).json()["busy"])

    def status(self):
        tasks = requests.get(f"{self.url}/status", timeout=30).json()["tasks"]
        return next(
            task
            for task in tasks
            if (task["project"], task["layer"]) == (self.project, self.layer) and task["annotator"] in (None, self.user)
        )
