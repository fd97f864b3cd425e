"""The command that shows and chooses a task's nightly versions."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recommender.cli import options
from recommender.cli.common import open_store, taught, when_learned

if TYPE_CHECKING:
    from recommender.store.store import Store
    from recommender.store.tasks import Task


@click.command()
@click.argument("action", type=click.Choice(["list", "rollback", "pin", "unpin"]), default="list")
@click.argument("version", type=click.IntRange(0), required=False)
@click.option("--json", "as_json", is_flag=True, help="List each version's data, settings and scores too.")
@options.task
def models(action: str, version: int | None, as_json: bool, data_dir: Path | None, **chosen: Any) -> None:
    """List the nightly versions, go back to one, or pin one.

    rollback goes to VERSION, or to the one before. pin keeps VERSION, or the current one, until unpin. Version 0 is
    the pretrained encoder.
    """
    import msgspec

    from recommender.cli.choosing import TaskChoice
    from recommender.store.versions import PRETRAINED, history, roll_back

    if version is not None and action in ("list", "unpin"):
        raise click.UsageError(f"{action} takes no VERSION.")
    store, choice = open_store(data_dir)[1], TaskChoice(**chosen)
    if action == "list":
        tasks = choice.among(taught(store)) or [choice.one(taught(store))]
        listed = [{"task": t.key, "pinned": t.pinned, "versions": history(store, t)} for t in tasks]
        click.echo(
            msgspec.json.format(msgspec.json.encode(listed))
            if as_json
            else "\n\n".join(_describe(store, t) for t in tasks)
        )
        return
    with store.database.transaction():  # A promotion must not come between choosing and pinning.
        task = choice.one(taught(store))
        number = task.chosen or PRETRAINED
        if action == "rollback" or version is not None:
            number = roll_back(store, task, version)
        if action != "rollback":
            store.tasks.pin(task.id, pinned=action == "pin")
    task = store.tasks.get(task.id)
    outlook = (
        "It is pinned, so nightly jobs leave it alone." if task.pinned else "A better one may replace it at night."
    )
    click.echo(f"{task.key} uses version {number}. {outlook} {when_learned(store) if task.busy else ''}".strip())


def _describe(store: "Store", task: "Task") -> str:
    from recommender.store.versions import PRETRAINED, history

    lines = [f"{task.key}{', pinned' if task.pinned else ''}"]
    for version in history(store, task):
        run = version.run
        state = "pruned" if run.state == "promoted" and not version.available else run.state
        trained = (
            f"{run.record.settings['model']} on {run.record.trained_documents:,} documents. " if run.record else ""
        )
        when = f"{datetime.fromtimestamp(run.updated):%Y-%m-%d %H:%M}"
        lines.append(f"{'*' if version.serves else ' '} {run.id:>4}  {when}  {state:<8}  {trained}{run.detail}")
    if task.model:
        lines.append(f"{' ' if task.model.tuned_by else '*'} {PRETRAINED:>4}  the pretrained {task.model.encoder}")
    return "\n".join(lines)
