"""A project that INCEpTION imports, with layers, texts and both recommenders."""

import json
from importlib.resources import files
from io import BytesIO
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from recommender.documents import Document
from recommender.setup.examples import read_examples
from recommender.uima.authoring import merge_types, new_xmi, segment_types, write_annotations
from recommender.uima.layers import find_layer, read_type_system

FEATURE = "label"

_TOOL = "de.tudarmstadt.ukp.inception.recommendation.imls.external.ExternalClassificationTool"
_DESCRIPTION = (
    "Open one of the numbered texts to see suggestions from WeLT Recommender. They are learned from the `example-` "
    "documents, which are model-written and model-labelled: delete those once you have annotations of your own."
)


class Starter:
    """One of the variants in `typesystems`."""

    def __init__(self, variant: str) -> None:
        self._variant, folder = variant, files("typesystems") / variant
        self.layers: list[dict[str, Any]] = json.loads((folder / "layers.json").read_bytes())
        self.type_system = merge_types(read_type_system((folder / "TypeSystem.xml").read_bytes()), segment_types())
        self.texts = {text.name: text.read_text("utf-8") for text in (folder / "texts").iterdir()}
        examples = read_examples((folder / "examples.txt").read_text("utf-8"))
        self.examples = {f"example-{n:02}.xmi": self._to_xmi(example) for n, example in enumerate(examples, 1)}

    def archive(self, recommender_url: str, user: str) -> bytes:
        """The ZIP to import. `user` gets every role in the project."""
        with ZipFile(packed := BytesIO(), "w", ZIP_DEFLATED) as archive:
            archive.writestr("exportedproject.json", json.dumps(self._project(recommender_url, user), indent=1))
            for name, content in (self.texts | self.examples).items():
                archive.writestr(f"source/{name}", content)
        return packed.getvalue()

    def _project(self, recommender_url: str, user: str) -> dict[str, Any]:
        formats = dict.fromkeys(sorted(self.texts), "text") | dict.fromkeys(self.examples, "xmi")
        return {
            "name": f"WeLT {self._variant} starter",
            "slug": f"welt-{self._variant}",
            "description": _DESCRIPTION,
            "mode": "annotation",
            "version": 1,
            "layers": self.layers,
            "tag_sets": [feature["tag_set"] for layer in self.layers for feature in layer["features"]],
            "recommenders": [_recommender(layer, recommender_url) for layer in self.layers],
            "source_documents": [{"name": name, "format": kind, "state": "NEW"} for name, kind in formats.items()],
            # An edit triggers no training while a document and its annotator's copy have the same database id, as
            # they do on a fresh INCEpTION. Spare rows put the second counter ahead, also of documents added later.
            "annotation_documents": [
                {"name": name, "user": f"placeholder-{n}", "state": "NEW"} for name in formats for n in (1, 2)
            ],
            "project_permissions": [{"level": level, "user": user} for level in ("ADMIN", "CURATOR", "USER")],
            # Otherwise a document opens bare, and its suggestions show only after the next click.
            "default-preferences": [
                {"name": "recommendation/general", "traits": json.dumps({"waitForRecommendersOnOpenDocument": True})}
            ],
        }

    def _to_xmi(self, document: Document) -> str:
        """With tokens and sentences, so that what INCEpTION sends back is what the first models learned from."""
        xmi = new_xmi(document)
        for layer, annotations in zip(self.layers, (document.spans, document.relations), strict=True):
            write_annotations(xmi, find_layer(self.type_system, layer["name"], FEATURE), annotations)
        return xmi.serialise()


def _recommender(layer: dict[str, Any], url: str) -> dict[str, Any]:
    # `trainable`, for INCEpTION 31 and older, overwrites the capability unless it comes first.
    traits = {"remoteUrl": url, "trainable": True, "trainingCapability": "training-supported"}
    return {
        "name": f"WeLT {layer['uiName']}",
        "layerName": layer["name"],
        "feature": FEATURE,
        "tool": _TOOL,
        "enabled": True,
        "alwaysSelected": True,
        "maxRecommendations": 3,
        "statesIgnoredForTraining": [],
        "traits": json.dumps(traits),
    }
