"""A made-up corpus that a tiny model can learn in a moment."""

import random
import string

from recommender.documents import Annotation, Document
from recommender.segmentation import find_sentences, find_tokens

DRUGS = ["aspirin", "cisplatin", "heparin", "folic acid", "morphine", "lithium"]
DISEASES = ["nausea", "fever", "renal failure", "ulcers", "acute liver injury", "rash"]
VERBS = {"causes": "causes", "treats": "treats", "and": None}
FILLERS = ["The ward was quiet.", "Nobody came back.", "We wrote it down."]


def document(text, spans=(), relations=(), **fields):
    """`spans` are `(substring, label)`, at every occurrence; `relations` are `(source, target, label)`."""
    found = [
        Annotation((at, at + len(part)), label)
        for part, label in spans
        for at in range(len(text))
        if text.startswith(part, at)
    ]
    joined = [Annotation(offsets(text, source) + offsets(text, target), label) for source, target, label in relations]
    return Document(
        text, find_sentences(text), find_tokens(text), tuple(sorted(found)), tuple(sorted(joined)), **fields
    )


def offsets(text, part):
    return text.index(part), text.index(part) + len(part)


def corpus(count, seed=0, sentences=3):
    """Documents of sentences such as "Here aspirin causes fever.", with their entities and relations."""
    chooser, documents = random.Random(seed), []
    for number in range(count):
        text, spans, relations = f"Case {seed}-{number}. {chooser.choice(FILLERS)}", [], []
        for _ in range(sentences):
            drug, verb, disease = chooser.choice(DRUGS), chooser.choice(list(VERBS)), chooser.choice(DISEASES)
            text += f" Here {drug}"
            source = len(text) - len(drug), len(text)
            text += f" {verb} {disease}."
            target = len(text) - len(disease) - 1, len(text) - 1
            spans += [Annotation(source, "Drug"), Annotation(target, "Disease")]
            relations += [Annotation(source + target, verb)] if VERBS[verb] else []
        documents.append(Document(text, find_sentences(text), find_tokens(text), tuple(spans), tuple(relations)))
    return documents


def write_tiny_encoder(folder):
    """The folder of a small BERT with random weights, which spells out the words that it does not know."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.set_num_threads(1)
    words = " ".join([*DRUGS, *DISEASES, *VERBS, *FILLERS, "Here Case"]).replace(".", "").split()
    letters = string.ascii_letters + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *letters, *string.punctuation]
    pieces = list(dict.fromkeys(pieces + [f"##{letter}" for letter in letters]))
    BertTokenizer({piece: n for n, piece in enumerate(pieces)}, do_lower_case=False).save_pretrained(folder)
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    BertModel(BertConfig(vocab_size=len(pieces), **size)).save_pretrained(folder)
    return folder
