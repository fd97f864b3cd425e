"""The project that `welt demo` shows: the biomedical starter's examples, and those in `sample.txt`.

All of it is model-written and model-labelled. Three labels are wrong on purpose, and the acceptance counts are made up.
"""

from importlib.resources import files

from msgspec.structs import replace

from recommender.setup.examples import read_examples
from recommender.store.acceptance import Verdicts
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.store import Store
from recommender.tasks import Shape, TaskKey

TEXT_TO_TRY = (
    "Gefitinib inhibits EGFR and is used to treat lung cancer. "
    "Mutations in FBN1 cause Marfan syndrome. "
    "Her arthritis was treated with methotrexate, which can cause liver fibrosis."
)

_MARKER = "sample"
_NOT_BEGUN = 6
"""So many documents, at the end, are left to be annotated next."""
_LAYERS = {
    "custom.Entity": (Shape(), {"Chemical": Verdicts(46, 5), "Disease": Verdicts(41, 9), "Gene": Verdicts(13, 6)}),
    "custom.Relation": (
        Shape(relational=True),
        {"causes": Verdicts(17, 6), "treats": Verdicts(15, 7), "inhibits": Verdicts(9, 1)},
    ),
}


def load_sample(store: Store) -> None:
    """Leaves it to a server on this store to learn, review and fine-tune."""
    sources = files("typesystems") / "biomedical" / "examples.txt", files(__package__) / "sample.txt"
    examples = [document for source in sources for document in read_examples(source.read_text("utf-8"))]
    documents = {str(number): document for number, document in enumerate(examples, 1)}
    for layer, (shape, verdicts) in _LAYERS.items():
        task = store.tasks.register(TaskKey("team", 1, layer, "label"), shape)
        finished = [
            Copy(CopyKey(number, "sample", Stage.FINISHED), replace(document, complete=True))
            for number, document in documents.items()
        ]
        store.copies.update(task.id, finished[:-_NOT_BEGUN])
        for number, document in documents.items():
            store.sightings.note(task.id, number, f"note-{number:0>2}.txt", shape.with_annotations(document, ()))
        store.acceptance.replace(task.id, verdicts)
        store.review_requests.add(task.id)
    store.runs.request(lambda task: True)
    (store.folder / _MARKER).touch(mode=0o600)


def holds_sample(store: Store) -> bool:
    return (store.folder / _MARKER).exists()
