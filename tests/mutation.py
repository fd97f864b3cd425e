"""Seeded damage to bytes, to JSON and to the members of a ZIP."""

import json
import re
import zipfile
from io import BytesIO

_VALUES = [
    None,
    True,
    0,
    -1,
    7,
    2**31,
    2**70,
    1.5,
    "",
    "x",
    "²",
    "\x00",
    "🙂",
    "../../x",
    "<b>",
    "uima.cas.Sofa",
    [],
    [[]],
    {},
    [1, 2],
]
_SCRAPS = [
    b"",
    b"0",
    b"-1",
    b"7",
    b"99999999999999999999",
    b'"',
    b"<",
    b">",
    b"&",
    b"\t",
    b"\n",
    b"\r",
    b",",
    b" ",
    b"\x00",
    b"\xff",
    b"B-",
    b"2 3",
    "²🙂".encode(),
]
_PART = re.compile(rb'(?<=")[^"<>=]*(?=")|[\w.]+|\W')


def of_bytes(content, chooser):
    """Replaces a few words or signs with scraps or with one another, or moves a line, or cuts the end off."""
    if chooser.random() < 0.05:
        return content[: chooser.randrange(len(content))]
    if chooser.random() < 0.1 and len(lines := content.split(b"\n")) > 1:
        lines[chooser.randrange(len(lines))] = chooser.choice(lines)
        return b"\n".join(lines)
    for _ in range(chooser.randint(1, 3)):
        hit, other = (_PART.search(content, chooser.randrange(len(content) or 1)) for _ in range(2))
        if hit and other:
            content = content[: hit.start()] + chooser.choice([other[0], *_SCRAPS]) + content[hit.end() :]
    return content


def of_values(xml, chooser):
    """Stays well-formed, and so gets further: swaps the values of attributes, or the texts of elements."""
    parts = re.split(rb'((?<==")[^"]*(?=")|(?<=>)[^<\s]+(?=<))', xml)
    for _ in range(chooser.randint(1, 2)):
        parts[chooser.randrange(1, len(parts), 2)] = chooser.choice([chooser.choice(parts[1::2])] * 5 + _SCRAPS[:5])
    return b"".join(parts)


def of_json(value, chooser):
    """Drops or replaces one value, at any depth."""
    if isinstance(value, dict | list) and value and chooser.random() < 0.95:
        changed, key = value.copy(), chooser.choice(list(value if isinstance(value, dict) else range(len(value))))
        if chooser.random() < 0.1:
            del changed[key]
        else:
            changed[key] = of_json(value[key], chooser)
        return changed
    if isinstance(value, str) and value.startswith("<"):
        return of_file("x.xml", value.encode(), chooser).decode(errors="replace")
    return chooser.choice(_VALUES)


def of_file(name, content, chooser):
    if chooser.random() < 0.25:
        return of_bytes(content, chooser)
    if name.endswith((".json", ".jsonl")):
        return json.dumps(of_json(json.loads(content), chooser)).encode()
    if name.endswith((".xml", ".xmi")):
        return of_values(content, chooser)
    if not name.endswith(".zip"):
        return of_bytes(content, chooser)
    with zipfile.ZipFile(BytesIO(content)) as old, zipfile.ZipFile(written := BytesIO(), "w") as new:
        victim = chooser.choice([member for member in old.namelist() if old.read(member)])
        for member in old.namelist():
            new.writestr(member, of_file(member, old.read(member), chooser) if member == victim else old.read(member))
    return written.getvalue()
