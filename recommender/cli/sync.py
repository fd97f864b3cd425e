"""The command that pulls curated data from INCEpTION."""

from pathlib import Path

import click

from recommender.cli import options
from recommender.cli.common import is_served, open_or_create_store
from recommender.errors import WeltError


@click.command()
@click.option("--show-webhook", is_flag=True, help="Only print the webhook lines for INCEpTION's settings.properties.")
@click.option("--project", type=int, metavar="ID", help="Sync only this project, even if it was skipped.")
@click.option(
    "--accept-project",
    type=int,
    metavar="ID",
    help="Sync this project although it is not the one that its tasks came from. Deletes the documents that it lacks.",
)
@options.data_dir
def sync(show_webhook: bool, project: int | None, accept_project: int | None, data_dir: Path | None) -> None:
    """Pull curated and finished documents, and rejections, from INCEpTION."""
    from recommender.settings import load_settings
    from recommender.setup.inception_home import webhook_properties
    from recommender.store.data_directory import check_may_initialize
    from recommender.store.syncs import EVERY_PROJECT
    from recommender.sync import run
    from recommender.sync.client import Inception

    if project is not None and accept_project is not None:
        raise click.UsageError("Give either --project or --accept-project.")
    settings = load_settings(data_dir=data_dir)
    if show_webhook:
        check_may_initialize(settings.data_dir)
        click.echo(webhook_properties(settings).rstrip())
        return
    # Connected first, so that a shell which lacks the server's settings leaves no failure in its status.
    inception = Inception.from_settings(settings)
    project_ids = {project_id for project_id in (project, accept_project) if project_id is not None}
    if project_ids and project_ids.isdisjoint(visible.id for visible in inception.projects()):
        raise WeltError(
            f"The account sees no project {min(project_ids)} at {inception.url}; check the id, which `welt sync` "
            "lists, and that the account manages the project."
        )
    _, store = open_or_create_store(data_dir)
    outcomes = run.sync(
        store,
        settings,
        project_ids or {EVERY_PROJECT},
        lambda _: inception,
        force=bool(project_ids),
        accept_identity=accept_project is not None,
    )
    if error := outcomes.pop(EVERY_PROJECT).error:
        raise WeltError(error)
    if skipped_ids := [str(project_id) for project_id, outcome in outcomes.items() if outcome.skipped]:
        click.echo(
            f"Skipped project(s) {', '.join(skipped_ids)}, where no recommender of this server was found earlier; "
            "`welt sync --project ID` checks one again."
        )
    for project_id, outcome in outcomes.items():
        if outcome.skipped:
            continue
        counts = f"{outcome.downloads} copies downloaded, {len(outcome.changed)} document(s) changed."
        click.echo(f"Project {project_id}: {counts} {outcome.note}".rstrip())
        for task in outcome.tasks:
            click.echo(f"  {task.key}: {store.copies.count_documents(task.id)} document(s)")
            for exclusion in store.provenance.count_exclusions(task.id):
                click.echo(f"    {exclusion}")
            for label, verdicts in store.acceptance.by_label(task.id).items():
                share = f"{verdicts.accepted} of {sum(verdicts)}"
                click.echo(f"    {label or '(no label)'}: {verdicts.rate:.0%} of suggestions accepted ({share})")
    if (last := store.syncs.last(settings.inception_suffix or "", project_ids or None)) and last.error:
        raise WeltError(f"Not everything was synced; the rest stays as it was. {last.error}")
    if not any(outcome.tasks for outcome in outcomes.values()):
        click.echo(
            "No task has anything to sync. Check that the account manages the project, that a recommender there has "
            f"the project's own URL, ending in /{' or /'.join(settings.synced_endpoints)}, and that a document is "
            "finished."
        )
    elif not is_served(store):
        click.echo("`welt serve` learns from this when it starts.")
