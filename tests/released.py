"""What the release with schema 3 (commit 8e830c5) wrote from `tests/toy.py`. Never regenerate it with later code.

`fixtures/schema-3.tar.xz` holds:

- `data/`, a data directory with a generated token, and `backup.zip`, its backup. Project 1 has a span and a relation
  task with several annotators, every stage, an import and findings; a personal task; and a concept task with a
  vocabulary behind `/team-lab`. Project 2 has a promoted and pinned encoder. Projects 3 to 5 have starting points.
- `trained/`, a directory from `welt train` for each architecture.
- `hub/`, a Hugging Face cache with the encoder that all of them name.
- `data.json` and `trained.json`, the annotations that the release stored and the suggestions that it made.

The large weight matrices were rounded, so that they compress, before the release made those suggestions.
"""

import tarfile
from pathlib import Path

ENCODER = "welt-tests/tiny-bert"
_ARCHIVE = Path(__file__).parent / "fixtures/schema-3.tar.xz"


def extract_released_files(output_directory):
    with tarfile.open(_ARCHIVE) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory
