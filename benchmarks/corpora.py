"""The public corpora, which are kept beside the checkout."""

import random
from functools import cache

from msgspec.structs import replace
from platformdirs import user_cache_path

from benchmarks import SHARED
from recommender.documents import Annotation, Document
from recommender.formats import read_documents
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.pretrained import Encoder
from recommender.model.model import Model
from recommender.store.cache import BlobCache
from recommender.tasks import Shape
from trainer.evaluation import evaluate
from trainer.fitting import fit
from trainer.language import default_encoder
from trainer.lessons.lesson import Lesson

SPANS = Shape()


def load(
    corpus: str, split: str, count: int | None = None, seed: int = 0, feature: str | None = None
) -> list[Document]:
    """A random choice, not marked as complete, since `/train` could not say so either."""
    documents = [d for _, d in read_documents(SHARED / "corpora" / corpus / f"{split}.jsonl.gz", feature=feature)]
    random.Random(seed).shuffle(documents)
    return [replace(document, complete=False) for document in documents[:count]]


@cache
def frozen(name: str) -> FrozenEncoder:
    """Its cache outlasts the run, so this is for measuring quality and not speed."""
    return FrozenEncoder(Encoder(name), BlobCache(user_cache_path("welt-benchmarks"), 8192))


def f1_after(taught: list[Document], test: list[Document], shape: Shape = SPANS) -> float:
    """Of one training from scratch. Like INCEpTION, it leaves out incomplete documents that have no annotation."""
    sent = [document for document in taught if document.complete or shape.annotations(document)]
    encoder = frozen(default_encoder(sent))
    return f1_of(fit(Lesson(sent, shape, encoder)), encoder, test)


def f1_of(model: Model, encoder: FrozenEncoder, test: list[Document]) -> float:
    return round(evaluate(model, encoder, [replace(document, complete=True) for document in test]).f1, 1)


def with_wrong_labels(documents: list[Document], share: float, chooser: random.Random) -> list[Document]:
    labels = {span.label for document in documents for span in document.spans}

    def flipped(span: Annotation) -> Annotation:
        return span._replace(label=chooser.choice(sorted(labels - {span.label}))) if chooser.random() < share else span

    return [SPANS.with_annotations(document, map(flipped, document.spans)) for document in documents]
