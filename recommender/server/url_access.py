"""Checks the token in a recommender URL, and the project that a request names."""

from flask import abort

from recommender.store.project_urls import Project, ProjectUrls

_NEW_URL_ADVICE = "the recommender's admin creates one with `welt url` or in the dashboard"


def authenticate_token(urls: ProjectUrls, token: str) -> list[Project] | None:
    """Returns the projects that `token` opens, or None if it is server-wide."""
    if urls.is_server_wide(token):
        return None
    if (url := urls.find(token)) is None:
        abort(403, f"The token in this URL is wrong or revoked, so this project needs another URL; {_NEW_URL_ADVICE}.")
    return url.projects


def authorize_project(urls: ProjectUrls, token: str, project: Project) -> None:
    """Binds an unclaimed URL to `project`. The error names no other project, since annotators see it."""
    if urls.claim(token, project):
        return
    if authenticate_token(urls, token):
        abort(403, f"This URL belongs to another project, and {project} needs its own; {_NEW_URL_ADVICE}.")
    options = f"--project {project.id}" + (f" --suffix {project.instance}" if project.instance else "")
    abort(
        403,
        f"There is already a URL for {project}; use that one, or ask the recommender's admin for a second, from "
        f"`welt url {options}` or the dashboard. Another INCEpTION instance needs a suffix, as in /team-lab.",
    )
