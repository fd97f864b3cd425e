"""The templates, and how they write links, times and shares."""

import time
from datetime import datetime
from typing import Any

from flask import request, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values)


def link(endpoint: str, **values: Any) -> str:
    """Relative, so that it holds under whatever scheme, host and path a proxy serves the pages."""
    root = url_for(".overview")
    depth = (request.script_root + request.path).count("/") - root.count("/")
    return ("../" * depth or "./") + url_for(f".{endpoint}", **values).removeprefix(root)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _ago(moment: float) -> str:
    seconds = time.time() - moment
    return next((f"{_counted(int(seconds // s), unit)} ago" for unit, s in _UNITS if seconds >= s), "just now")


def _clock(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%a %d %b, %H:%M %Z}"


def _percent_of(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}" if whole else "\N{EN DASH}"


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals["link"] = link
_templates.filters.update(counted=_counted, ago=_ago, clock=_clock, percent_of=_percent_of, number="{:,}".format)
