"""Options that several commands share."""

import codecs
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

data_dir = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where annotations, models and the token are kept.  [default: WELT_DATA_DIR, or the user's data folder]",
)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, decorator: decorator(decorated), reversed(decorators), command)


def _text_encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise click.BadParameter("expected an encoding such as utf-8, utf-16 or cp1252") from None
    return "utf-8-sig" if codecs.lookup(name).name == "utf-8" else name


encoding = click.option(
    "--encoding", default="utf-8", show_default=True, callback=_text_encoding, help="Of text files."
)

type_system = click.option(
    "--type-system",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TypeSystem.xml, or an export that has one.  [default: the one beside the XMI]",
)

source = together(
    type_system,
    encoding,
    click.option(
        "--split", help="Such as train, dev, test or all.  [default: train for an import or a dataset, otherwise all]"
    ),
)

task = together(
    click.option("--project", type=click.IntRange(0, 2**63 - 1), help="The id of the task's project in INCEpTION."),
    click.option("--layer", help="The task's layer, such as custom.Span."),
    click.option("--feature", help="The task's feature, such as label."),
    click.option("--endpoint", help="The end of the recommender's URL, such as team."),
    click.option("--annotator", help="Whose task, behind a personal endpoint."),
    data_dir,
)
"""Each is needed only where the others leave several tasks."""
