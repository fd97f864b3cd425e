"""Each kind of layer on a real sample. Documents are cut into passages, and a quarter of those are held out."""

import gzip
import json
from collections.abc import Iterator
from itertools import pairwise

import click
from cassis import TypeSystem
from msgspec.structs import replace

from benchmarks import SHARED
from benchmarks.corpora import frozen
from recommender.documents import UNLABELLED, Annotation, Document
from recommender.formats import read_documents
from recommender.model.suggesting import suggest
from recommender.tasks import Shape
from recommender.uima.layers import SENTENCE, TOKEN, find_layer, read_type_system
from recommender.uima.reading import read_document
from recommender.uima.xmi import Xmi
from trainer.evaluation import evaluate
from trainer.fitting import fit
from trainer.language import default_encoder
from trainer.lessons.lesson import Lesson

SAMPLES = SHARED / "inception-samples"
CAESAR, NEWS = "caesar-latin/de-bello-gallico-1-4.xmi.gz", "reichsanzeiger"
PAIRS, FAR_PAIRS = Shape(relational=True), Shape(relational=True, cross_sentence=True)


def sample(path: str, layer: str, feature: str) -> list[Document]:
    files = sorted((SAMPLES / path).glob("*.xmi*")) or [SAMPLES / path]
    return [document for file in files for _, document in read_documents(file, layer, feature)]


def sentiments() -> list[Document]:
    body = json.loads(
        gzip.decompress((SAMPLES / "recommender-requests/training_sentence_sentiment.json.gz").read_bytes())
    )
    layer = find_layer(read_type_system(body["typeSystem"].encode()), "webanno.custom.Sentiment", "value")
    return [read_document(Xmi(body["documents"][0]["xmi"]), layer)]


def preverbs() -> list[Document]:
    """No sample has many spans inside tokens, so each verb's span is narrowed to the letters of its preverb."""
    (document,) = sample(CAESAR, "Preverb", "Prev")
    spans = [(s.begin, s.label) for s in document.spans if document.quote(s.position).lower().startswith(s.label)]
    return [Shape().with_annotations(document, (Annotation((at, at + len(label)), label) for at, label in spans))]


def temporal_links() -> list[Document]:
    """E3C publishes no type system, so the part that this needs is declared here."""
    types = TypeSystem()
    for name in (TOKEN, SENTENCE, "webanno.custom.EVENT", "webanno.custom.TIMEX3"):
        types.create_type(name)
    link = types.create_type("webanno.custom.EVENTTLINKLink", "uima.cas.TOP")
    types.create_feature(link, "role", "uima.cas.String")
    types.create_feature(link, "target", "uima.tcas.Annotation")
    types.create_feature("webanno.custom.EVENT", "TLINK", "uima.cas.FSArray", elementType=link)
    layer = find_layer(types, "webanno.custom.EVENT", "TLINK")
    return [read_document(Xmi(file.read_bytes()), layer) for file in sorted((SAMPLES / "e3c-webanno").glob("*.xml"))]


KINDS = {
    "string feature, nested spans": (Shape(), lambda: sample(NEWS, "NamedEntity", "value")),
    "concept feature": (Shape(), lambda: sample(NEWS, "NamedEntity", "identifier")),
    "second feature": (Shape(), lambda: sample(CAESAR, "Actionality", "Actionality")),
    "multi-value feature": (Shape(), lambda: sample(CAESAR, "SemPrev", "Preverbsemantics")),
    "boolean feature": (Shape(), lambda: sample(CAESAR, "Literalmeaning", "Literalmeaning")),
    "unlabelled spans": (Shape(), lambda: sample(CAESAR, "MorphologicalFeatures", "gender")),
    "inside tokens": (Shape(anchoring="characters"), preverbs),
    "part of speech": (Shape(anchoring="singleToken"), lambda: sample(CAESAR, "POS", "coarseValue")),
    "sentences": (Shape(anchoring="sentences"), sentiments),
    "relations between tokens": (PAIRS, lambda: sample(CAESAR, "Dependency", "DependencyType")),
    "unlabelled relations": (PAIRS, lambda: sample(CAESAR, "Dependency", "flavor")),
    "relations between spans": (PAIRS, lambda: sample(CAESAR, "Paticipants", "Frame")),
    "relations across sentences": (
        FAR_PAIRS,
        lambda: sample("storytelling-relations", "SentenceRelation", None),
    ),
    "links between layers": (FAR_PAIRS, temporal_links),
}


def passages(document: Document, shape: Shape) -> Iterator[Document]:
    """Cuts before each sentence that no span reaches into. A relation that crosses a cut is lost."""
    starts = [
        begin for begin, _ in document.sentences[:: 4 if shape.cross_sentence and len(document.sentences) > 20 else 1]
    ]
    cuts = [
        0,
        *(cut for cut in starts[1:] if not any(s.begin < cut < s.end for s in document.spans)),
        len(document.text),
    ]
    for begin, end in pairwise(cuts):

        def within(positions: tuple, begin: int = begin, end: int = end) -> tuple:
            return tuple(tuple(o - begin for o in p) for p in positions if begin <= min(p) and max(p) <= end)

        def annotations(found: tuple[Annotation, ...]) -> tuple[Annotation, ...]:
            return tuple(Annotation(moved, label) for position, label in found for moved in within((position,)))

        segments = within(document.sentences), within(document.tokens)
        yield Document(
            document.text[begin:end], *segments, annotations(document.spans), annotations(document.relations)
        )


def split(parts: list[Document]) -> tuple[list[Document], list[Document]]:
    """Where all relations lie in one passage, a quarter of those is held out instead, as undecided."""
    if len(parts) > 1:
        return [part for number, part in enumerate(parts) if number % 4], parts[::4]
    (part,) = parts
    held_out, rest = part.relations[::4], tuple(sorted(set(part.relations) - set(part.relations[::4])))
    return [replace(part, relations=rest, disputed=held_out)], [replace(part, relations=held_out, disputed=rest)]


@click.command(help=__doc__)
@click.argument("only", default="")
def main(only: str) -> None:
    for kind, (shape, read) in ((kind, entry) for kind, entry in KINDS.items() if only in kind):
        parts = [replace(p, complete=True) for d in read() for p in passages(d, shape) if shape.annotations(p)]
        taught, test = split(parts)
        encoder = frozen(default_encoder(taught))
        model = fit(Lesson(taught, shape, encoder))
        tally = evaluate(model, encoder, test)
        line = f"{kind}: F1 {tally.f1:.1f} on {tally.annotated.total()} held-out annotations"
        if not shape.relational and model.labels != [UNLABELLED]:
            right = suggested = 0
            for part in test:
                empty = shape.with_annotations(part, {span._replace(label=UNLABELLED) for span in part.spans})
                found = [s.annotation for s in suggest(model, encoder, empty).suggestions]
                filled = [a for a in found if a._replace(label=UNLABELLED) in empty.spans]
                right, suggested = right + len(set(filled) & set(part.spans)), suggested + len(filled)
            line += f"; {200 * right / (suggested + tally.annotated.total()):.1f} when filling in existing spans"
        click.echo(line)


if __name__ == "__main__":
    main()
