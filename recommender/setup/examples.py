"""The starter's pre-annotated examples, from the markup that they are written in.

Each line is a sentence, and an empty line ends a document. Relations number the entities of their sentence:

    [Ibuprofen](Chemical) can cause [gastritis](Disease). | 1 causes 2
"""

import re

from recommender.documents import Annotation, Document, Position
from recommender.segmentation import find_tokens

_ENTITY = re.compile(r"\[([^]]+)\]\((\w+)\)")
_RELATION = re.compile(r"(\d+) (\w+) (\d+)")


def read_examples(markup: str) -> list[Document]:
    return [_document(block.splitlines()) for block in markup.strip().split("\n\n")]


def _document(lines: list[str]) -> Document:
    text, sentences, spans, relations = "", [], [], []
    for line in lines:
        sentence, _, links = line.partition(" | ")
        begin, read = len(text), 0
        entities: dict[str, Position] = {}
        for number, entity in enumerate(_ENTITY.finditer(sentence), 1):
            text += sentence[read : entity.start()] + entity[1]
            entities[str(number)], read = (len(text) - len(entity[1]), len(text)), entity.end()
            spans.append(Annotation(entities[str(number)], entity[2]))
        text += sentence[read:] + "\n"
        sentences.append((begin, len(text) - 1))
        for source, label, target in _RELATION.findall(links):
            relations.append(Annotation(entities[source] + entities[target], label))
    return Document(text, tuple(sentences), find_tokens(text), tuple(spans), tuple(relations))
