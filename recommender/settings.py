"""Settings, from one TOML file and `WELT_*` environment variables. `docs/configuration.md` describes each."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from croniter import croniter
from msgspec.structs import replace
from platformdirs import user_data_path
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, DotEnvSettingsSource, EnvSettingsSource, SettingsConfigDict, SettingsError

from recommender.architectures import Architecture, parse_weighting
from recommender.errors import WeltError
from recommender.tasks import ENDPOINT, SUFFIX, TaskKey, names_layer

_TOKEN, _REDIS_URL = r"^[A-Za-z0-9_~-][A-Za-z0-9._~-]*$", r"^(redis|rediss|unix)://"
_SUFFIX, _ENDPOINT = f"^{SUFFIX}$", f"^{ENDPOINT.pattern}$"
_PATTERNS = {
    _TOKEN: "letters, digits and ._~-, with no dot first",
    _REDIS_URL: "a URL such as redis://localhost:6379/0",
    _SUFFIX: "up to 40 small letters, digits and hyphens",
    _ENDPOINT: "team or personal, with any suffix, as in team-lab",
}

Token = Annotated[str, Field(pattern=_TOKEN)]

FILE_NAME = "welt.toml"
DEFAULT_DATA_DIR = user_data_path("welt-recommender")


class TaskSettings(BaseModel):
    """Those that may differ from task to task."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoder: Annotated[str, Field(min_length=1)] | None = None
    nightly: bool = True
    nightly_model: Architecture = "span"
    nightly_weighting: str | None = None
    nightly_epochs: Annotated[int, Field(ge=1, le=10**6)] | None = None
    nightly_learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    nightly_cpu_minutes: Annotated[float, Field(gt=0, le=10**6)] = 60
    nightly_student_layers: Annotated[int, Field(ge=1, le=100)] | None = None


class TaskTable(TaskSettings):
    """A `[[tasks]]` table: which tasks it is for, and what it sets for them."""

    endpoint: Annotated[str, Field(pattern=_ENDPOINT)] | None = None
    project: int | None = None
    layer: str | None = None
    feature: str | None = None

    def applies_to(self, key: TaskKey) -> bool:
        return all(
            names_layer(value, key.layer) if name == "layer" else value == getattr(key, name)
            for name, value in self.selection.items()
        )

    @property
    def selection(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(TaskSettings.model_fields), exclude_none=True)

    @property
    def changes(self) -> dict[str, Any]:
        return self.model_dump(include=set(TaskSettings.model_fields), exclude_unset=True)


class Settings(BaseSettings, TaskSettings):
    model_config = SettingsConfigDict(env_prefix="WELT_", env_ignore_empty=True, frozen=True)

    data_dir: Path = DEFAULT_DATA_DIR
    secrets_dir: Path | None = None
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 5000
    public_url: HttpUrl | None = None
    token: Token | None = None
    admin_token: Token | None = None
    metrics_token: Token | None = None
    max_body_mb: PositiveInt = 256
    cache_mb: PositiveInt = 4096
    device: Literal["auto", "cpu", "cuda"] = "auto"

    schedule: str = "0 2 * * *"
    kept_versions: PositiveInt = 3
    redis_url: Annotated[str, Field(pattern=_REDIS_URL)] | None = None
    server_url: HttpUrl | None = None
    worker_token: Token | None = None

    inception_url: HttpUrl | None = None
    inception_user: str | None = None
    inception_password: SecretStr | None = None
    inception_suffix: Annotated[str, Field(pattern=_SUFFIX)] | None = None
    webhook_secret: Annotated[str | None, Field(repr=False)] = None

    tasks: tuple[TaskTable, ...] = ()

    @property
    def synced_endpoints(self) -> tuple[str, str]:
        """The team and the personal endpoint of the INCEpTION at `inception_url`."""
        suffix = f"-{self.inception_suffix}" if self.inception_suffix else ""
        return f"team{suffix}", f"personal{suffix}"

    def next_night(self, after: datetime) -> datetime:
        return croniter(self.schedule, after).get_next(datetime)

    def for_task(self, key: TaskKey) -> TaskSettings:
        """Of several tables that apply, the later wins."""
        values = self.model_dump(include=set(TaskSettings.model_fields))
        for table in self.tasks:
            values |= table.changes if table.applies_to(key) else {}
        return TaskSettings(**values)

    def as_environment(self) -> dict[str, str]:
        """The variables from which another process loads these very settings, and reads no file."""
        values = self.model_dump(mode="json") | {
            "inception_password": self.inception_password and self.inception_password.get_secret_value(),
            "tasks": json.dumps([table.selection | table.changes for table in self.tasks]),
            "config": os.devnull,
            "env_file": None,
        }
        return {f"WELT_{name.upper()}": "" if value is None else str(value) for name, value in values.items()}

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, schedule: str) -> str:
        if not croniter.is_valid(schedule, strict=True):
            raise ValueError("expected a cron expression such as '0 2 * * *'")
        return schedule

    @field_validator("host")
    @classmethod
    def _has_no_port(cls, host: str) -> str:
        if host.count(":") == 1 or "/" in host:
            raise ValueError("expected an address such as 127.0.0.1; the port is a setting of its own")
        return host

    @field_validator("redis_url")
    @classmethod
    def _has_whole_password(cls, url: str | None) -> str | None:
        """Cut short by a special character, it would be taken for the port or the path, and quoted in errors."""
        with suppress(ValueError):
            parts = urlsplit(url or "")
            if parts.port != 0 and (parts.scheme == "unix" or "@" not in parts.path + parts.fragment):
                return url
        raise ValueError("expected redis://:PASSWORD@HOST:PORT/0, with any /?#[] in the password percent-encoded")

    @field_validator("data_dir", "secrets_dir")
    @classmethod
    def _expand_home(cls, folder: Path | None) -> Path | None:
        return folder and _expanded(folder)

    @model_validator(mode="after")
    def _weightings_fit(self) -> Self:
        """A task may get its model from one table and its weighting from another."""
        tables = [table for table in self.tasks if table.changes.keys() & {"nightly_model", "nightly_weighting"}]
        for first, second in combinations_with_replacement([TaskTable(), *tables], 2):
            chosen = self.for_task(replace(TaskKey("", -1, "", ""), **(first.selection | second.selection)))
            try:
                parse_weighting(chosen.nightly_weighting or "none", chosen.nightly_model)
            except ValueError as error:
                raise ValueError(f"nightly_weighting: {error}") from None
        return self

    @model_validator(mode="after")
    def _token_opens_nothing_else(self) -> Self:
        if self.token and self.token in (self.admin_token, self.worker_token, self.metrics_token, self.webhook_secret):
            raise ValueError("token: project exports contain it, so give the other credentials values of their own")
        return self


def load_settings(**options: Any) -> Settings:
    """The file's settings, overridden by the environment's, and those by the command-line options that were given."""
    given, path = _given(options), find_settings_file(**options)
    from_file = _read_file(path) if path.exists() or os.environ.get("WELT_CONFIG") else {}
    try:
        settings = Settings(**(from_file | given))
    except ValidationError as error:
        sources = {name: f"{name} in {path}" for name in from_file.keys() - given}
        sources |= {name: f"--{name.replace('_', '-')}" for name, value in options.items() if value is not None}
        problems = "; ".join(_describe(problem, sources) for problem in error.errors())
        raise WeltError(f"Correct these settings. {problems}.") from None
    if settings.device != "auto":  # `select_device` reads only the environment.
        os.environ["WELT_DEVICE"] = settings.device
    return settings


def find_settings_file(**options: Any) -> Path:
    """It need not exist."""
    return _expanded(
        os.environ.get("WELT_CONFIG") or Path(_given(options).get("data_dir", DEFAULT_DATA_DIR), FILE_NAME)
    )


def find_unused(settings: Settings, tasks: list[TaskKey]) -> Iterator[str]:
    """Likely typing mistakes. They are no error: other programs may set `WELT_*` too, and a task may be yet to come."""
    known = [name.upper() for name in (*Settings.model_fields, "config", "env_file")]
    for name in {name.removeprefix("WELT_") for name in os.environ if name.startswith("WELT_")}.difference(known):
        for meant in get_close_matches(name, known, 1, 0.75):
            yield f"WELT_{name} is no setting, and is ignored; is it WELT_{meant}?"
    for number, table in enumerate(settings.tasks, 1):
        if tasks and not any(map(table.applies_to, tasks)):
            yield f"[[tasks]] table {number} fits no task so far; compare it with the tasks that `welt models` lists."


def _given(options: dict[str, Any]) -> dict[str, Any]:
    env_file = os.environ.get("WELT_ENV_FILE") or None  # It may be absent.
    try:
        given = DotEnvSettingsSource(Settings, env_file)() | EnvSettingsSource(Settings)()
    except UnicodeDecodeError:
        raise WeltError(f"The settings in {env_file} cannot be read; save the file as UTF-8.") from None
    except SettingsError:
        raise WeltError(f"WELT_TASKS is not JSON; write [[tasks]] tables in {FILE_NAME} instead.") from None
    return given | {name: value for name, value in options.items() if value is not None}


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise WeltError(f"The settings in {path} cannot be read ({error}); it must be a TOML file in UTF-8.") from None
    # The server and each command have working directories of their own.
    folders = [name for name in ("data_dir", "secrets_dir") if isinstance(values.get(name), str)]
    return values | {name: path.absolute().parent / _expanded(values[name]) for name in folders}


def _expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on an unknown user)


def _describe(problem: Any, sources: dict[str, str]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return str(message)
    setting, *within = problem["loc"]
    name = sources.get(setting, f"WELT_{setting.upper().removeprefix('WELT_')}")
    if within:
        name += f", table {within[0] + 1}" + "".join(f", {key}" for key in within[1:])
    match problem["type"]:
        case "extra_forbidden" if within and within[-1] in Settings.model_fields:
            message = "it is the same for all tasks, so put it above the first [[tasks]]"
        case "extra_forbidden" if isinstance(problem["input"], dict):
            message = "the file has no sections but [[tasks]], so put these settings at its top"
        case "extra_forbidden":
            known = (TaskTable if within else Settings).model_fields
            similar = get_close_matches(problem["loc"][-1].lower().removeprefix("welt_"), known, 1)
            message = "no such setting" + "".join(f" (is it {meant}?)" for meant in similar)
        case "tuple_type":
            message = "start each table with [[tasks]], in double brackets"
        case "string_pattern_mismatch":
            message = f"expected {_PATTERNS[problem['ctx']['pattern']]}"
    return f"{name}: {message}"
