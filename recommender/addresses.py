"""Where the server listens, and where others reach it."""

from pydantic import HttpUrl

from recommender.settings import Settings
from recommender.store.project_urls import ProjectUrl
from recommender.store.store import ServerMarker

_EVERY_INTERFACE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def local_url(settings: Settings) -> str:
    """Where a process on this machine reaches the server."""
    return f"http://{host_and_port(_EVERY_INTERFACE.get(settings.host, settings.host), settings.port)}"


def public_url(settings: Settings, otherwise: HttpUrl | None = None) -> str:
    """Where INCEpTION reaches the server. A running one knows its port, which a command's shell may not."""
    known = settings.public_url or otherwise or ServerMarker(settings.data_dir).running_url()
    return str(known or local_url(settings)).rstrip("/")


def format_recommender_url(settings: Settings, token: str, instance: str | None = None) -> str:
    """The URL to paste into INCEpTION. Without `instance`, it is that of the INCEpTION which is synced."""
    suffix = settings.inception_suffix if instance is None else instance
    return f"{public_url(settings)}/{token}/team" + (f"-{suffix}" if suffix else "")


def format_project_url(settings: Settings, url: ProjectUrl) -> str:
    """Of a legacy token that serves several instances, the synced one is shown."""
    instances = [project.instance for project in url.projects]
    is_synced = not instances or (settings.inception_suffix or "") in instances
    return format_recommender_url(settings, url.token, None if is_synced else instances[0])


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
