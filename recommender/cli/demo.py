"""The command that shows the dashboard with no INCEpTION."""

import os
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp

import click

_WELCOME = """
The demo is running on a small made-up project. Open

    {root}/dashboard/

and sign in with this admin token, which lasts as long as the demo:

    {admin_token}

The pages fill in over the next few minutes, once the encoder is downloaded. Ctrl-C ends the demo and deletes its data.
"""


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=5050, show_default=True)
@click.option("--encoder", help="A name on the Hugging Face hub, or a folder.  [default: WELT_ENCODER, or by language]")
def demo(host: str, port: int, encoder: str | None) -> None:
    """Show the dashboard on a small sample, in a temporary data folder."""
    from recommender.addresses import public_url
    from recommender.dashboard.sample import load_sample
    from recommender.server.run import serve
    from recommender.settings import load_settings
    from recommender.store.secrets import secret
    from recommender.store.store import Store

    folder, process = Path(mkdtemp(prefix="welt-demo-")), os.getpid()
    # The learner and the nightly job read the environment too, and none may reach the real Redis or INCEpTION.
    for name in [name for name in os.environ if name.upper().startswith("WELT_") and name != "WELT_ENCODER"]:
        del os.environ[name]
    os.environ.update(WELT_DATA_DIR=str(folder), WELT_NIGHTLY_CPU_MINUTES="1")
    os.environ.update({"WELT_ENCODER": encoder} if encoder else {})
    try:
        settings, store = load_settings(host=host, port=port), Store(folder)
        load_sample(store)
        store.database.connection.close()  # A connection must not cross the server's fork.
        welcome = _WELCOME.format(root=public_url(settings), admin_token=secret(settings, "admin_token"))
        serve(settings, lambda: click.echo(welcome))
    finally:
        if os.getpid() == process:  # A worker that the server forked leaves through here too.
            rmtree(folder, ignore_errors=True)
