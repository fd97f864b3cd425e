"""The command that creates, lists and revokes recommender URLs."""

import re
from datetime import datetime
from pathlib import Path

import click

from recommender.cli import options


@click.command("url")
@click.option(
    "--project",
    "project_id",
    type=click.IntRange(0, 2**63 - 1),
    help="Bind the new URL to this project id.  [default: the first project that uses it]",
)
@click.option("--suffix", help="The endpoint suffix of the project's INCEpTION.  [default: WELT_INCEPTION_SUFFIX]")
@click.option("--list", "list_urls", is_flag=True, help="List the active URLs, with their ids and projects.")
@click.option("--revoke", metavar="ID", help="Revoke the URL with this id, or this URL. Its project's data stays.")
@options.data_dir
def manage_urls(
    project_id: int | None, suffix: str | None, list_urls: bool, revoke: str | None, data_dir: Path | None
) -> None:
    """Create the recommender URL for one more project, or list or revoke URLs."""
    from recommender.addresses import format_project_url, format_recommender_url
    from recommender.settings import load_settings
    from recommender.store.data_directory import check_may_initialize
    from recommender.store.project_urls import Project, ProjectUrls
    from recommender.tasks import SUFFIX

    if sum((project_id is not None or suffix is not None, list_urls, revoke is not None)) > 1:
        raise click.UsageError("Give only one of --list, --revoke, and the options for a new URL.")
    settings = load_settings(data_dir=data_dir)
    if suffix and not re.fullmatch(SUFFIX, suffix):
        raise click.BadParameter("expected up to 40 lowercase letters, digits and hyphens", param_hint="--suffix")
    check_may_initialize(settings.data_dir)
    urls = ProjectUrls(settings)
    if list_urls:
        for url in urls.list_active():
            created = f"{datetime.fromtimestamp(url.created_at):%Y-%m-%d}"
            click.echo(f"{url.id}  {created}  {format_project_url(settings, url)}  {url.describe_projects()}")
        if settings.token:
            click.echo("WELT_TOKEN is set, and opens every project.", err=True)
    elif revoke is not None:
        pasted_url = next(filter(None, map(urls.find, revoke.split("/"))), None)
        url = urls.revoke(pasted_url.id if pasted_url else revoke)
        click.echo(f"Revoked {url.id}, the URL of {url.describe_projects()}.")
    else:
        instance = (settings.inception_suffix or "") if suffix is None else suffix
        url = urls.create(None if project_id is None else Project(instance, project_id))
        click.echo(format_recommender_url(settings, url.token, instance))
        owner = url.describe_projects() if url.projects else "the first project that uses it"
        click.echo(f"It belongs to {owner}. Paste it into each of that project's recommenders.", err=True)
