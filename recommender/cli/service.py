"""Commands that run the service."""

import time
from pathlib import Path
from typing import Any

import click

from recommender.cli import options
from recommender.errors import WeltError


@click.command()
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="[default: 5000]")
@options.data_dir
def serve(host: str | None, port: int | None, data_dir: Path | None) -> None:
    """Answer INCEpTION, and learn from it."""
    from recommender.server.run import serve as run_server
    from recommender.settings import load_settings
    from recommender.setup.startup_message import format_startup_message

    settings = load_settings(host=host, port=port, data_dir=data_dir)
    run_server(settings, lambda: click.echo(format_startup_message(settings)))


@click.command()
@click.option("--force", is_flag=True, help="Also retrain tasks that have no new data.")
@click.option("--trust-data", is_flag=True, help="The annotations were changed on purpose; forget earlier scores.")
@click.option("--wait/--no-wait", default=True, help="Whether to follow the runs to their end.  [default: wait]")
@options.task
def retrain(force: bool, trust_data: bool, wait: bool, data_dir: Path | None, **chosen: Any) -> None:
    """Start the running server's nightly job now, after a sync with INCEpTION if that is set up."""
    from recommender.cli.choosing import TaskChoice
    from recommender.settings import load_settings
    from recommender.store.runs import RunState
    from recommender.store.store import ServerMarker, Store
    from recommender.store.syncs import EVERY_PROJECT

    settings, choice = load_settings(data_dir=data_dir), TaskChoice(**chosen)
    folder = settings.data_dir
    marker = ServerMarker(folder)
    if not marker.running_url():
        raise WeltError(f"No server is running on {folder}; start `welt serve`, or give its --data-dir.")
    store = Store(folder)
    asked = time.time()
    store.syncs.request(EVERY_PROJECT)  # The server has the account, which this shell may lack.
    while store.syncs.is_requested(EVERY_PROJECT):
        if not marker.running_url():
            raise WeltError("The server stopped before the job began; start `welt serve`, and try again.")
        time.sleep(0.1)
    for error in store.syncs.errors_since(asked):
        click.echo(f"The sync failed, so the job goes on with what is stored. {error}", err=True)
    fitting = choice.among(store.tasks.all()) or ([choice.one(store.tasks.all())] if choice != TaskChoice() else [])
    wanted = {task.id for task in fitting if settings.for_task(task.key).nightly}
    for task in fitting:
        if task.pinned or task.id not in wanted:
            click.echo(f"{task.key} is left alone: {'it is pinned' if task.pinned else 'nightly is off for it'}.")
        elif trust_data:
            store.runs.drop_baseline(task.id)
    runs = store.runs.request(lambda task: task.id in wanted, force=force or trust_data)
    runs = [run for run in runs if run.task in wanted]
    click.echo(f"Retraining {len(runs)} task(s)." if runs else "No task has new data; --force retrains all the same.")
    shown: dict[int, str] = {}
    while wait:
        remaining_runs = list(filter(None, (store.runs.get(run.id) for run in runs)))
        if len(remaining_runs) < len(runs):
            raise WeltError("The run was deleted by `welt forget`; run `welt retrain` again.")
        runs = remaining_runs
        tasks = [store.tasks.get(run.task) for run in runs]
        for run, task in zip(runs, tasks, strict=True):
            if shown.get(run.id) != (line := f"{task.key}: {run.state}. {run.detail}"):
                shown[run.id] = line
                click.echo(line)
        is_loading = any(run.state == RunState.PROMOTED and task.busy for run, task in zip(runs, tasks, strict=True))
        if not is_loading and not any(run.open for run in runs):
            raise SystemExit(any(run.state == RunState.FAILED for run in runs))
        if not marker.running_url():
            raise WeltError("The server stopped; the runs go on when it starts again.")
        time.sleep(0.5)


@click.command()
@click.option("--burst", is_flag=True, help="Stop when no job is waiting.")
@click.option("--compare-only", is_flag=True, help="Take only the jobs of `welt compare`, which need no server.")
@options.data_dir
def worker(burst: bool, compare_only: bool, data_dir: Path | None) -> None:
    """Run nightly jobs and comparisons from Redis, on this machine's GPU if it has one."""
    from recommender.settings import load_settings
    from trainer.nightly.worker import work

    work(load_settings(data_dir=data_dir), burst=burst, compare_only=compare_only)
