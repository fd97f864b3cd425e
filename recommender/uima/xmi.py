"""A CAS kept as its XML tree.

Requests are read and answered this way because cassis, which builds and serialises every feature structure, takes
some thirty times as long. The tests hold the two equal on every sample.
"""

import re
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Set
from copy import deepcopy
from functools import cached_property, lru_cache
from itertools import count
from typing import NamedTuple

from lxml import etree

from recommender import limits
from recommender.documents import Offsets
from recommender.errors import WeltError

Element = etree._Element

XMI_ID = "{http://www.omg.org/XMI}id"
_CAS = "{http:///uima/cas.ecore}"
_NO_NAMESPACE = "uima.noNamespace"
_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'
_MAX_MEMBERS = limits.XML_NODES // 2
"""Each member of a view is an element with an id."""
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_ILLEGAL_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def xml_safe(text: str) -> str:
    """Replaces each character that XML 1.0 cannot hold with a space, as INCEpTION does."""
    return _ILLEGAL_IN_XML.sub(" ", text)


def check_xml_size(byte_count: int, what: str) -> None:
    if byte_count > limits.XML_BYTES:
        raise WeltError(
            f"The {what} is over the limit of {limits.XML_BYTES // 2**20} MB of XML; split it into several documents."
        )


def parse_xml(xml: bytes, what: str, encoding: str | None = None) -> Element:
    """`encoding` overrides the XML declaration's. The size limits are checked before any tree is built."""
    check_xml_size(len(xml), what)
    if len(xml) > limits.XML_NODES and xml.count(b"<") + xml.count(b"=") > limits.XML_NODES:
        raise WeltError(
            f"The {what} has over {limits.XML_NODES:,} XML tags and attributes; split it into several documents."
        )
    has_doctype = f"The {what} has a DOCTYPE, which UIMA never writes; remove it."
    if b"<!DOCTYPE" in xml:  # Its declarations would take memory that the node count does not bound.
        raise WeltError(has_doctype)
    # Without `huge_tree`, a text of over 10 MB fails.
    parser = etree.XMLParser(
        encoding=encoding, resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True
    )
    too_deep = f"The {what} is nested over {limits.XML_DEPTH} deep, unlike any that UIMA writes; export it anew."
    try:
        root = etree.fromstring(xml, parser)
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
            raise MemoryError from error
        if "Excessive depth" in error.msg:  # The parser itself gives up some thousand levels down.
            raise WeltError(too_deep) from error
        raise WeltError(
            f"The {what} is not well-formed XML at line {error.lineno}; send it as INCEpTION wrote it."
        ) from error
    if root.getroottree().docinfo.doctype:  # In an encoding such as UTF-16.
        raise WeltError(has_doctype)
    if root.xpath("/".join(["*"] * limits.XML_DEPTH)):
        raise WeltError(too_deep)
    return root


@lru_cache(maxsize=4096)
def tag_of(type_name: str) -> str:
    package, _, name = type_name.rpartition(".")
    return f"{{http:///{(package or _NO_NAMESPACE).replace('.', '/')}.ecore}}{name}"


def damaged(cause: str) -> WeltError:
    return WeltError(f"The document is not valid XMI, as {cause}; send it as INCEpTION wrote it.")


class Xmi:
    """The initial view of a CAS. Offsets are UTF-16 units in the XML, and code points everywhere else."""

    def __init__(self, xml: str | bytes) -> None:
        self._root = (
            parse_xml(xml.encode(), "document", "utf-8") if isinstance(xml, str) else parse_xml(xml, "document")
        )
        sofa = self._root.find(f"{_CAS}Sofa[@sofaID='_InitialView']")
        if sofa is None or sofa.get(XMI_ID) is None:
            raise damaged("it has no initial view")
        self.text = sofa.get("sofaString", "")
        limits.check_text_length(self.text)
        self._sofa = sofa.attrib[XMI_ID]
        # UIMA leaves out a view that has no members.
        views = [view for view in self._root.iterchildren(f"{_CAS}View") if view.get("sofa") == self._sofa]
        self._view = views[0] if views else etree.SubElement(self._root, f"{_CAS}View", sofa=self._sofa)
        members = self._view.get("members", "").split(maxsplit=_MAX_MEMBERS)
        if len(members) > _MAX_MEMBERS:
            raise WeltError(f"The document has over {_MAX_MEMBERS:,} annotations; split it into several documents.")
        self._members = dict.fromkeys(members)
        self._astral = [match.start() for match in _ASTRAL.finditer(self.text)]
        self._astral_utf16 = [offset + before for before, offset in enumerate(self._astral)]

    def select(self, types: Set[str]) -> Iterator[tuple[str, Element]]:
        """The indexed feature structures of these types, each with its type's name."""
        names = {tag_of(name): name for name in types}
        for element in self._root.iterchildren(*names) if names else ():
            if element.get(XMI_ID) in self._members:
                yield names[str(element.tag)], element

    def type_names(self) -> set[str]:
        """The types that have indexed feature structures."""
        tags = {str(element.tag) for element in self._root if element.get(XMI_ID) in self._members}
        names = (tag.removeprefix("{http:///").replace(".ecore}", "/").replace("/", ".") for tag in tags)
        return {name.removeprefix(f"{_NO_NAMESPACE}.") for name in names}

    def resolve(self, reference: str) -> Element:
        if reference not in self._by_id:
            raise damaged("an annotation refers to one that is missing")
        return self._by_id[reference]

    def offsets(self, element: Element) -> Offsets:
        try:
            begin, end = int(element.get("begin", 0)), int(element.get("end", 0))
        except ValueError:
            raise damaged("an offset is not a whole number") from None
        if not 0 <= begin <= end <= len(self.text) + len(self._astral):
            raise damaged(f"the offsets {begin} to {end} do not fit its text")
        if not self._astral:
            return begin, end
        return begin - bisect_left(self._astral_utf16, begin), end - bisect_left(self._astral_utf16, end)

    def add(self, type_name: str, features: Mapping[str, str], offsets: Offsets | None = None) -> Element:
        """Appends a feature structure; with offsets, an indexed annotation."""
        element = self._append(self._root.makeelement(tag_of(type_name), {n: xml_safe(v) for n, v in features.items()}))
        if offsets is not None:
            begin, end = (str(offset + bisect_left(self._astral, offset)) for offset in offsets)
            element.attrib.update({"sofa": self._sofa, "begin": begin, "end": end})
            self._members[element.attrib[XMI_ID]] = None
        return element

    def add_copy(self, element: Element) -> Element:
        """Appends a copy that is not indexed."""
        return self._append(deepcopy(element))

    def serialise(self) -> str:
        self._view.set("members", " ".join(self._members))
        return _DECLARATION + etree.tostring(self._root, encoding="unicode")

    def into_template(self, types: Set[str]) -> "Template":
        """Takes this CAS apart. Only annotations of `types` can be selected in the template's replies."""
        free_id = next(self._free_ids)
        self._root.remove(self._view)
        opening = _DECLARATION.encode() + etree.tostring(self._root, encoding="utf-8").rpartition(b"</")[0]
        del self._by_id  # lxml frees an element quickly only if nothing refers to it.
        self._root[:] = [*self._root.iterchildren(f"{_CAS}Sofa", *map(tag_of, types)), self._view]
        return Template(zlib.compress(opening, 1), etree.tostring(self._root, encoding="utf-8"), free_id)

    def _append(self, element: Element) -> Element:
        element.set(XMI_ID, str(next(self._free_ids)))
        self._view.addprevious(element)
        return element

    @cached_property
    def _by_id(self) -> dict[str, Element]:
        return {element.get(XMI_ID, ""): element for element in self._root}

    @cached_property
    def _free_ids(self) -> Iterator[int]:
        return count(max((int(taken) for taken in self._by_id if taken.isdecimal() and len(taken) < 11), default=0) + 1)


class Template(NamedTuple):
    """A CAS that replies are made from again and again, without parsing its tokens each time."""

    opening: bytes
    """All of it but its initial view and its closing tag, compressed."""
    excerpt: bytes
    """A CAS of that view and what a reply may refer to."""
    free_id: int


class Reply(Xmi):
    """Serialises to the template's whole CAS, with what was added."""

    def __init__(self, template: Template) -> None:
        super().__init__(template.excerpt)
        self._opening, self._free_ids, self._given = template.opening, count(template.free_id), len(self._root) - 1

    def serialise(self) -> str:
        del self._root[: self._given]
        # The opening has the same declaration and start tag.
        return zlib.decompress(self._opening).decode() + super().serialise().split(">", 2)[2]
