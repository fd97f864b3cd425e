"""What `welt serve` prints. Compose and systemd keep it in logs, so it holds no token that opens a project."""

from recommender.addresses import format_recommender_url, public_url
from recommender.settings import Settings
from recommender.store.project_urls import ProjectUrls

_MESSAGE = """
WeLT Recommender is running, with its data in {data_directory}.
In INCEpTION, open Settings > Recommenders > Create, and choose the tool "External recommender" ("Remote classifier"
before INCEpTION 38.4). {url_instructions}

Switch the training capability on ("Training supported"). It is off by default, and then nothing is ever learned.
For a model of each annotator's own, end the URL with /{personal_endpoint} instead.

The dashboard is at {root}/dashboard/, and `welt token admin` shows its password.
"""


def format_startup_message(settings: Settings) -> str:
    if settings.token:
        address = format_recommender_url(settings, "<WELT_TOKEN>")
        instructions = f"Paste this URL, with the token from your settings:\n\n    {address}"
    elif (url := ProjectUrls(settings).get_default()) and not url.projects:
        instructions = (
            f"Paste this URL:\n\n    {format_recommender_url(settings, url.token)}\n\n"
            "It belongs to the first project that uses it. `welt url` creates one for each further project."
        )
    else:
        instructions = "Paste the project's URL: `welt url` creates one, and `welt url --list` shows those in use."
    return _MESSAGE.format(
        data_directory=settings.data_dir,
        url_instructions=instructions,
        personal_endpoint=settings.synced_endpoints[1],
        root=public_url(settings),
    )
