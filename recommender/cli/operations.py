"""Commands that look after the data folder, whether or not a server runs on it."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from recommender.cli import options
from recommender.errors import WeltError

if TYPE_CHECKING:
    from recommender.operations.erasure import Erasure
    from recommender.operations.restore import Contents
    from recommender.settings import Settings
    from recommender.store.secrets import Name

_CREDENTIALS: "dict[str, tuple[Name | Literal['token'], str]]" = {
    "url": ("token", "Put it in each recommender's URL in INCEpTION: {url}, or with personal for team."),
    "admin": ("admin_token", "Sign in to the dashboard with it."),
    "worker": ("worker_token", "Restart each `welt worker`; one on another machine needs it as WELT_WORKER_TOKEN."),
    "webhook": ("webhook_secret", "Give INCEpTION the lines from `welt sync --show-webhook`, and restart it."),
    "metrics": ("metrics_token", "Give it to Prometheus."),
}

_yes = click.option("--yes", is_flag=True, help="Do not ask first.")


@click.command()
@click.argument("which", type=click.Choice(list(_CREDENTIALS)), default="url")
@click.option("--rotate", is_flag=True, help="Replace it. The old one stops working at once.")
@options.data_dir
def token(which: str, rotate: bool, data_dir: Path | None) -> None:
    """Show or rotate a credential: by default, the token in INCEpTION's URL."""
    from recommender.operations.pausing import Tenancy
    from recommender.settings import load_settings
    from recommender.store.secrets import generate_secret, is_configured_in_server, secret, secret_path
    from recommender.store.store import ServerMarker, has_store

    settings, (name, advice) = load_settings(data_dir=data_dir), _CREDENTIALS[which]
    running_url = ServerMarker(settings.data_dir).running_url()
    is_known = bool(getattr(settings, name))
    is_configured = is_known or (running_url and is_configured_in_server(settings, name))
    if is_configured and (rotate or not is_known):
        raise WeltError(
            f"The server's settings set this credential, as WELT_{name.upper()} or as {name} in welt.toml. Change it "
            "there, or remove it to have one generated, and restart the server."
        )
    is_stored = name != "token" and secret_path(settings, name).exists()
    if not (is_known or is_stored or has_store(settings.data_dir)):
        raise WeltError(f"{settings.data_dir} holds no data; give the server's --data-dir, or start it first.")
    if name == "token":
        _show_url_token(settings, advice, rotate=rotate)
        return
    if not rotate:
        click.echo(secret(settings, name))
        return
    # The server's own nightly job has the worker's old credential, and must start again.
    with Tenancy(settings.data_dir).borrow() if which == "worker" and running_url else nullcontext():
        click.echo(generate_secret(settings, name))
    click.echo(f"The old one no longer works. {advice}", err=True)


def _show_url_token(settings: "Settings", advice: str, *, rotate: bool) -> None:
    from recommender.addresses import format_project_url
    from recommender.store.project_urls import ProjectUrls

    if settings.token:
        click.echo(settings.token)
        return
    urls = ProjectUrls(settings)
    if (url := urls.rotate_default() if rotate else urls.get_default()) is None:
        raise WeltError("The first URL was revoked; `welt url` makes another.")
    click.echo(url.token)
    if rotate:
        click.echo(f"The old one no longer works. {advice.format(url=format_project_url(settings, url))}", err=True)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.data_dir
def backup(file: Path, data_dir: Path | None) -> None:
    """Write the annotations, models, credentials and settings to one private FILE."""
    from recommender.operations.backup import back_up
    from recommender.settings import find_settings_file, load_settings

    settings = load_settings(data_dir=data_dir)
    result = back_up(settings, find_settings_file(data_dir=data_dir), file)
    click.echo(f"Backed up {settings.data_dir} to {file}, {file.stat().st_size / 1e6:,.1f} MB. It is not encrypted.")
    for directory in result.encoder_directories:
        click.echo(f"It includes the encoder {directory}.")
    for item in result.damage:
        click.echo(f"Warning: {item} is damaged or missing, so the backup lacks it.", err=True)
    if result.kept_archive:
        click.echo(f"The earlier backup may have it, and is kept as {result.kept_archive}.", err=True)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--data-only", is_flag=True, help="Keep the present credentials and welt.toml.")
@_yes
@options.data_dir
def restore(file: Path, data_only: bool, yes: bool, data_dir: Path | None) -> None:
    """Replace the data folder's contents with the backup in FILE."""
    from recommender.operations import restore as restoring
    from recommender.settings import FILE_NAME, find_settings_file, load_settings
    from recommender.store.data_directory import list_task_directories
    from recommender.store.store import has_store

    settings = load_settings(data_dir=data_dir)

    def confirm(contents: "Contents") -> None:
        click.echo(f"{file} is sound: {contents.tasks} task(s), as of {contents.made.astimezone():%Y-%m-%d %H:%M}.")
        for item in contents.damage:
            click.echo(f"It lacks {item}, which was damaged or missing then.")
        for directory in contents.encoder_directories:
            click.echo(f"It has the encoder {directory}, whose missing files are written there.")
        if not yes and (has_store(settings.data_dir) or list_task_directories(settings.data_dir)):
            click.confirm(f"Replace all annotations and models in {settings.data_dir} with these?", abort=True)

    result = restoring.restore(settings, file, confirm, data_only=data_only)
    click.echo(f"Restored {settings.data_dir}.")
    if result.erasure_count:
        click.echo(f"What {result.erasure_count} later `welt forget` command(s) erased stays erased.")
    if result.has_credentials:
        click.echo(
            "The backup is from another data directory, so its credentials apply now, and its URLs replace those "
            "that projects used here. Repeat any rotation, revocation or `welt forget` made there after the backup."
        )
    for warning in result.warnings:
        click.echo(f"Warning: {warning}", err=True)
    restored, read = settings.data_dir / FILE_NAME, find_settings_file(data_dir=data_dir)
    if result.has_settings and restored.resolve() == read.resolve():
        click.echo("Its welt.toml applies when the server next starts.")
    elif result.has_settings:
        click.echo(f"Its settings are in {restored}, but the server reads {read}; copy them there to use them.")


@click.command()
@click.option("--project", type=click.IntRange(0, 2**63 - 1), help="Its id in INCEpTION. Alone, it erases all of it.")
@click.option("--document", help="A document of that project, by its id in INCEpTION or its name.")
@click.option("--annotator", help="A user name.  [default project: every one]")
@click.option("--suffix", help="That of the endpoints, such as lab for /team-lab.  [default: none; annotator: any]")
@click.option("--even-if-absent", is_flag=True, help="Erase the models even where nothing of it is stored any more.")
@_yes
@options.data_dir
def forget(
    project: int | None,
    document: str | None,
    annotator: str | None,
    suffix: str | None,
    even_if_absent: bool,
    yes: bool,
    data_dir: Path | None,
) -> None:
    """Erase a document, an annotator or a project, and every model trained on it.

    Delete it in INCEpTION too, which otherwise sends it again.
    """
    from recommender.operations import forget as forgetting
    from recommender.settings import load_settings

    if "" in (document, annotator) or (document and annotator) or (project is None and not annotator):
        raise click.UsageError("Give --project, --project with a --document, or an --annotator.")
    folder = load_settings(data_dir=data_dir).data_dir
    subject = forgetting.Subject(project, document, annotator, suffix if annotator else suffix or "")

    def confirm(erasure: "Erasure") -> None:
        click.echo(f"Forgetting {subject} erases:\n{_describe(erasure)}")
        if not yes:
            click.confirm("This cannot be undone. Go on?", abort=True)

    result = forgetting.forget(folder, subject, confirm, even_if_absent=even_if_absent)
    if count := result.unnamed_document_count:
        raise WeltError(f"Only what is listed above was erased. {forgetting.describe_unnamed_documents(count)}")
    click.echo("Erased. The server learns again from what is left, now or at its next start.")
    click.echo("INCEpTION sends it again unless it is deleted there too, and earlier backups still hold it.")
    for instance in result.other_instances:
        click.echo(f"Another instance has a project {project} too, which stays; --suffix {instance!r} selects it.")


def _describe(erasure: "Erasure") -> str:
    documents = {key.document for _, key in erasure.copies} | {document for _, document in erasure.sightings}
    copies = (
        f"{len(erasure.copies)} annotated and {len(erasure.sightings)} plain copies of {len(documents)} document(s)"
    )
    lines = [
        *([copies] if documents else []),
        *(f"the task {task.key}, with all of its documents and models" for task in erasure.removed),
        *(f"every model and nightly version of {task.key}" for task in erasure.relearned),
        *(f"the starting point of {task.key}" for task in erasure.borrowers),
        *([f"{count:,} record(s) of what was suggested"] if (count := len(erasure.model_output_ids)) else []),
        "the encoding cache of all projects",
    ]
    return "\n".join(f"  {line}" for line in lines)
