"""Resolves the name of a pretrained model to a local directory. No other module contacts the model hub."""

from fnmatch import filter as filter_names
from pathlib import Path
from typing import NamedTuple

from httpx2 import HTTPError
from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache

from recommender.errors import WeltError

_METADATA_TIMEOUT_SECONDS = 15
_WEIGHT_FILE_PATTERNS = (
    "model.safetensors",
    "model-*-of-*.safetensors",
    "pytorch_model.bin",
    "pytorch_model-*-of-*.bin",
)
"""In order of preference."""
_SUPPORT_FILE_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes")
"""Of the configuration and the tokenizer. Code is never downloaded."""


class ModelSource(NamedTuple):
    directory: Path
    revision: str | None
    """The hub's commit hash. None for a local directory."""


def resolve_model(name: str, revision: str | None = None) -> ModelSource:
    """`name` is a directory, `owner/model` or `owner/model@revision`. `revision` overrides the one in `name`.

    The hub is contacted only if the cache lacks that revision.
    """
    if Path(name).is_dir():
        return ModelSource(Path(name), None)
    repository, _, named_revision = name.partition("@")
    revision = revision or named_revision or None
    try:
        directory = _find_in_cache(repository, revision) or _download_model(repository, revision)
    except (OSError, ValueError, HTTPError) as error:
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise WeltError(
            f"The model {name!r}{f' at revision {revision}' if revision else ''} is no directory and could not be "
            f"downloaded ({cause}); check the name and the connection to the hub, or give a local directory as "
            "WELT_ENCODER or --encoder."
        ) from error
    return ModelSource(directory, directory.name)


def _find_in_cache(repository: str, revision: str | None) -> Path | None:
    """Weights are downloaded last, so a snapshot that has all of them is complete."""
    config_path = try_to_load_from_cache(repository, "config.json", revision=revision)
    if not isinstance(config_path, str):
        return None
    directory = Path(config_path).parent
    weight_files = _select_weight_files([path.name for path in directory.iterdir() if path.exists()])
    shard_count = int(Path(weight_files[0]).stem.partition("-of-")[2] or 1) if weight_files else 1
    return directory if len(weight_files) == shard_count else None


def _download_model(repository: str, revision: str | None) -> Path:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # `snapshot_download` and transformers make this request without a timeout.
    info = HfApi().model_info(repository, revision=revision, timeout=_METADATA_TIMEOUT_SECONDS)
    names = [file.rfilename for file in info.siblings or () if "/" not in file.rfilename]
    if not (weight_files := _select_weight_files(names)):
        raise ValueError("it has no safetensors or PyTorch weights")
    support_files = [name for name in names if name.endswith(_SUPPORT_FILE_SUFFIXES)]
    paths = [hf_hub_download(repository, name, revision=revision) for name in support_files + weight_files]
    return Path(paths[-1]).parent


def _select_weight_files(names: list[str]) -> list[str]:
    return next(filter(None, (filter_names(names, pattern) for pattern in _WEIGHT_FILE_PATTERNS)), [])
