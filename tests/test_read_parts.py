import pytest

from recommender.coverage import read_parts
from recommender.tasks import Shape
from tests import toy


@pytest.mark.parametrize(
    ("annotated", "read"),
    [
        ("x.x.....", "rrr....."),
        ("..x.x...", "rrrrr..."),
        ("....x...", "....r..."),
        ("xxx.........x.", "rrr.........r."),
        ("......x......x......x.", "rrrrrrrrrrrrrrrrrrrrr."),
        ("...", "..."),
    ],
)
def test_which_sentences_count_as_read(annotated, read):
    document = toy.document(" ".join("A fever." if s == "x" else "No more." for s in annotated), [("fever", "X")])
    parts = read_parts(document, Shape())
    assert "".join("r" if parts.covers(*sentence) else "." for sentence in document.sentences) == read
