"""The `welt` command. Commands import what they need when they run, so that `--help` is instant."""

import errno
import sqlite3
from typing import Any

import click

from recommender.cli import day_one, demo, files, guidance, operations, service, setup, sync, training, urls, versions
from recommender.errors import WeltError
from recommender.logs import start_logging


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps each summary, which click would cut off."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, c.get_short_help_str(120)) for name, c in sorted(self.commands.items())])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except sqlite3.OperationalError as error:
            raise click.ClickException(f"The database cannot be used ({error}); check its disk.") from error
        except (WeltError, OSError) as error:
            is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise click.ClickException(f"{error}; make room, and try again." if is_full else str(error)) from error


@click.group(
    cls=_Group,
    commands=[
        service.serve,
        urls.manage_urls,
        demo.demo,
        service.retrain,
        service.worker,
        versions.models,
        sync.sync,
        setup.starter,
        setup.prepare_inception,
        setup.doctor,
        files.inspect,
        files.import_,
        files.export,
        files.predict,
        files.vocabulary,
        guidance.next_,
        guidance.review,
        guidance.simulate,
        day_one.start_from,
        training.train,
        training.evaluate,
        training.compare,
        operations.token,
        operations.backup,
        operations.restore,
        operations.forget,
    ],
)
@click.version_option(package_name="welt-recommender")
def welt() -> None:
    """An external recommender for INCEpTION. Start with `welt serve`."""
    start_logging()
