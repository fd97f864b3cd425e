"""Commands that get a team connected."""

from contextlib import nullcontext
from pathlib import Path

import click

from recommender.cli import options
from recommender.errors import WeltError
from typesystems import VARIANTS

_CHECKS = ("server", "tasks", "encoder", "redis", "worker", "gpu", "inception")
_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--variant", type=click.Choice(VARIANTS), default=VARIANTS[0], show_default=True)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the project to this ZIP.")
@click.option("--upload", is_flag=True, help="Import it at WELT_INCEPTION_URL, and wait for its first models.")
@click.option("--if-empty", is_flag=True, help="Upload only to an INCEpTION that has no projects.")
@click.option("--user", help="Who gets every role in the project.  [default: WELT_INCEPTION_USER, or admin]")
@options.data_dir
def starter(
    variant: str, out: Path | None, upload: bool, if_empty: bool, user: str | None, data_dir: Path | None
) -> None:
    """Make an INCEpTION project with layers, sample texts and both recommenders."""
    from recommender.addresses import public_url
    from recommender.settings import load_settings
    from recommender.setup.inception_home import ADMIN
    from recommender.setup.running_server import RunningServer
    from recommender.setup.seeding import seed
    from recommender.setup.starter import Starter
    from recommender.store.data_directory import check_may_initialize
    from recommender.store.files import write_atomically
    from recommender.store.project_urls import Project, ProjectUrls
    from recommender.sync.client import Inception

    if not upload and (if_empty or not out):
        raise click.UsageError("--if-empty needs --upload." if if_empty else "Give --out FILE, --upload, or both.")
    settings, project = load_settings(data_dir=data_dir), Starter(variant)
    endpoint, _ = settings.synced_endpoints
    root, urls = public_url(settings, otherwise=settings.server_url), ProjectUrls(settings)
    if upload:
        inception, server = Inception.from_settings(settings), RunningServer(settings)
        server.check_health()
        if inception.projects() and if_empty:
            click.echo("INCEpTION has a project already, so the starter is left out.")
            return
    if not settings.token:
        check_may_initialize(settings.data_dir)
    # Each starter is a project of its own, so it must not claim the URL of the start-up message.
    with nullcontext(settings.token) if settings.token else urls.create_provisional_token() as token:
        archive = project.archive(f"{root}/{token}/{endpoint}", user or settings.inception_user or ADMIN)
        if out:
            with write_atomically(out) as file:
                file.write(archive)
            click.echo(f"Wrote {out}, for the server at {root}. It holds a recommender URL, so keep it private.")
        if not upload:
            click.echo("Import it on INCEpTION's page of projects. Suggestions start after your first annotation.")
            return
        server.status(token, endpoint)  # A project with the wrong token in its recommenders would be of no use.
        imported = inception.import_project(archive)
    if not settings.token:
        urls.assign(token, Project.from_endpoint(endpoint, imported.id))
    click.echo(f"Imported {imported.slug}. Learning its examples, which may include downloading the encoder.")
    seed(server, token, endpoint, project, imported.id, inception.documents(imported.id))
    click.echo(f"Ready. Open {inception.url}/p/{imported.slug}/annotate and choose {min(project.texts)}.")


@click.command()
@click.argument("home", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--env-file",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="Where to write the server's side of the connection, for WELT_ENV_FILE.",
)
@click.option("--database-url", help="The JDBC URL of a MariaDB for a new HOME. Its passwords go in HOME/mariadb.")
@options.data_dir
def prepare_inception(home: Path, env_file: Path, database_url: str | None, data_dir: Path | None) -> None:
    """Give a new INCEpTION's HOME folder an admin, the remote API and our webhook."""
    from recommender.settings import load_settings
    from recommender.setup.inception_home import ADMIN, has_embedded_database, write_connection, write_properties
    from recommender.store.data_directory import check_may_initialize

    settings = load_settings(data_dir=data_dir)
    if not settings.inception_url:
        raise WeltError("Set WELT_INCEPTION_URL to the address at which the server will reach this INCEpTION.")
    check_may_initialize(settings.data_dir)
    is_new = write_properties(settings, home, database_url)
    write_connection(settings, env_file)
    click.echo(f"Wrote INCEpTION's settings in {home}." if is_new else f"Kept the settings that {home} has.")
    if database_url and has_embedded_database(home):
        click.echo("INCEpTION keeps its embedded database. docs/docker.md says how to move its projects to MariaDB.")
    click.echo(f"The password of {settings.inception_user or ADMIN!r} is in {env_file}.")


@click.command()
@click.argument("checks", nargs=-1, type=click.Choice(_CHECKS))
@options.data_dir
def doctor(checks: tuple[str, ...], data_dir: Path | None) -> None:
    """Check the installation, or the named parts, and say what to change."""
    from recommender.settings import load_settings
    from recommender.setup.doctor import examine
    from trainer.language import ENGLISH_ENCODER

    settings, has_problem = load_settings(data_dir=data_dir), False
    for check in checks or _CHECKS:
        for level, text in examine(check, settings, ENGLISH_ENCODER):
            click.echo(f"{click.style(f'{level:8}', fg=_COLOURS[level])} {check:10} {text}")
            has_problem |= level == "problem"
    raise SystemExit(has_problem)
