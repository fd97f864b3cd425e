"""A span task and the relation task that joins its spans. No request says which those are, but their data does."""

from msgspec.structs import replace

from recommender.coverage import read_parts
from recommender.documents import UNLABELLED, Annotation, Document
from recommender.store.store import Store
from recommender.store.tasks import Task


def relation_task(store: Store, spans: Task) -> Task | None:
    # A relational task on a span layer is a link feature.
    siblings = _siblings(store, spans)
    span_layers = {task.key.layer for task in siblings if not task.shape.relational}
    joining = [task for task in siblings if task.shape.relational and task.key.layer not in span_layers]
    scored = [(_count_joined(store, spans, task), task) for task in joining if task.model]
    count, best = max(scored, key=lambda pair: pair[0], default=(0, None))
    return best if count else None


def joint_pair(store: Store, task: Task) -> tuple[Task, Task] | None:
    """The span task and the relation task, of which `task` is one."""
    for spans in _siblings(store, task) if task.shape.relational else [task]:
        relations = None if spans.shape.relational else relation_task(store, spans)
        if relations and task.id in (spans.id, relations.id):
            return spans, relations
    return None


def joint_documents(store: Store, spans: Task, relations: Task) -> list[Document]:
    """The span task's documents, with the other's relations between their spans."""
    by_text = {document.text: document for document in store.documents(relations).values()}

    def join(document: Document) -> Document:
        other = by_text.get(document.text) or Document(document.text, document.sentences, document.tokens)
        ends, read = {span.position for span in document.spans}, read_parts(other, relations.shape)
        # Finished spans say nothing of relations, so those count as open wherever nobody has looked for any.
        unread = [
            Annotation(s + s, UNLABELLED) for s in document.sentences if document.complete and not read.covers(*s)
        ]
        return replace(
            document,
            relations=tuple(r for r in other.relations if ends.issuperset([r.position[:2], r.position[2:]])),
            disputed=(*document.disputed, *other.disputed, *unread),
            reviewed_relations=other.reviewed_relations,
        )

    return [join(document) for document in store.documents(spans).values()]


def _siblings(store: Store, task: Task) -> list[Task]:
    own = task.key.endpoint, task.key.project, task.key.owner
    return [other for other in store.tasks.all() if (other.key.endpoint, other.key.project, other.key.owner) == own]


def _count_joined(store: Store, spans: Task, relations: Task) -> int:
    labels, found = spans.model.labels if spans.model else {}, 0
    for document in store.documents(relations).values():
        own = {position for position, label in document.spans if label in labels}
        found += sum({position[:2], position[2:]} <= own for position, _ in document.relations)
    return found
