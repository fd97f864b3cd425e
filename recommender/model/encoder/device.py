"""Selects the device on which encoders run."""

import logging
import shutil
from functools import cache
from typing import Literal, NamedTuple

import torch
from pydantic_settings import BaseSettings, SettingsConfigDict

logger = logging.getLogger(__name__)

CPU = torch.device("cpu")


class _DeviceSettings(BaseSettings):
    """Read from the environment alone, so that the library needs no data directory. Commands export the setting."""

    model_config = SettingsConfigDict(env_prefix="WELT_", env_ignore_empty=True)

    device: Literal["auto", "cpu", "cuda"] = "auto"


class DeviceSelection(NamedTuple):
    device: torch.device
    fallback_reason: str | None = None
    """Why the CPU is used although a GPU was requested or is installed."""


@cache
def select_device() -> DeviceSelection:
    """Initialises CUDA, which does not survive a fork."""
    requested = _DeviceSettings().device
    if requested == "cpu":
        return DeviceSelection(CPU)
    if torch.cuda.is_available():
        cause = _find_kernel_error()
    elif requested == "cuda" or (torch.version.cuda and shutil.which("nvidia-smi")):
        cause = _describe_missing_gpu()
    else:
        return DeviceSelection(CPU)
    if cause is None:
        return DeviceSelection(torch.device("cuda"))
    logger.warning("%s", reason := f"The CPU is used instead of the GPU: {cause}.")
    return DeviceSelection(CPU, reason)


def _find_kernel_error() -> str | None:
    """`torch.cuda.is_available` is also true for a GPU that this build of torch has no kernels for."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            return f"a test computation failed ({str(error).splitlines()[0]}); check `nvidia-smi`"
        major, minor = torch.cuda.get_device_capability()
        return (
            f"{torch.cuda.get_device_name()} has compute capability sm_{major}{minor}, and torch {torch.__version__} "
            f"supports {', '.join(torch.cuda.get_arch_list())}; install a build of torch for this GPU"
        )
    return None


def _describe_missing_gpu() -> str:
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build"
    return (
        f"torch {torch.__version__} finds no GPU; check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` lists the GPU "
        f"with CUDA {torch.version.cuda} or newer"
    )
