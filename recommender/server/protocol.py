"""The bodies that INCEpTION sends."""

from mmap import mmap
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field

from recommender import limits
from recommender.errors import WeltError
from recommender.tasks import Anchoring, Shape, TaskKey, is_personal
from recommender.uima.layers import Layer, find_layer, read_type_system
from recommender.uima.xmi import check_xml_size

Id = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Name = Annotated[str, Meta(max_length=1000)]


class _Body(Struct, rename="camel", kw_only=True, gc=False):
    """With `gc=False` and tuples, a body of empty objects takes about 15 times its size, not 50."""


class Metadata(_Body):
    layer: Name
    feature: Name
    project_id: Id
    anchoring_mode: Anchoring = "tokens"
    cross_sentence: bool = False


class SentDocument(_Body):
    raw_xmi: Raw = field(name="xmi")
    """A view of the request's body. As a `str`, one emoji would make each of its characters take four bytes."""
    document_id: Id | Name
    user_id: Name

    @property
    def xmi(self) -> str:
        """Decoded on each access, so that a `/train` holds one document at a time."""
        check_xml_size(len(self.raw_xmi), f"document {self.document_id!r}")
        return decode(self.raw_xmi, str)


class Tag(_Body):
    tag: str | None = None


class TagsetTarget(_Body):
    type: str
    feature: str


class Tagset(_Body):
    tags: tuple[Tag, ...] = ()
    targets: tuple[TagsetTarget, ...] = ()


class Request(_Body):
    type_system: str
    metadata: Metadata

    def __post_init__(self) -> None:
        if len(self.type_system) > limits.TYPE_SYSTEM_BYTES:
            raise WeltError(
                f"The type system is over the limit of {limits.TYPE_SYSTEM_BYTES // 2**20} MB; delete unused layers."
            )

    def layer(self) -> Layer:
        return find_layer(read_type_system(self.type_system.encode()), self.metadata.layer, self.metadata.feature)

    def shape(self, layer: Layer) -> Shape:
        return Shape(layer.relational, self.metadata.anchoring_mode, self.metadata.cross_sentence)

    def task_key(self, endpoint: str, user: str) -> TaskKey:
        owner = user if is_personal(endpoint) else ""
        return TaskKey(endpoint, self.metadata.project_id, self.metadata.layer, self.metadata.feature, owner)


class TrainRequest(Request):
    documents: Annotated[list[SentDocument], Meta(min_length=1)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.documents) > limits.TRAIN_DOCUMENTS:
            raise WeltError(
                f"The request is over the limit of {limits.TRAIN_DOCUMENTS:,} documents; split the project."
            )


class PredictRequest(Request):
    document: SentDocument
    tagsets: list[Tagset] | None = None

    def allowed_labels(self) -> set[str] | None:
        """None if the feature has no tagset, or an empty one."""
        target = TagsetTarget(type=self.metadata.layer, feature=self.metadata.feature)
        return {
            t.tag for tagset in self.tagsets or [] if target in tagset.targets for t in tagset.tags if t.tag
        } or None


T = TypeVar("T")


def decode(body: bytes | mmap | Raw, expected: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=expected, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = str(error).replace("`", "")[:200]
        raise WeltError(f"The request is not the JSON that this route takes ({cause}); check what sent it.") from error
