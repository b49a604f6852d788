"""The `device` setting. Reading it does not import torch, which takes longer than scoring a minute of video."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Literal, get_args

from vad.core.errors import UsageError

DeviceSetting = Literal["auto", "cpu", "cuda"]

_setting: ContextVar[str] = ContextVar("device", default="auto")


@cache
def _has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi"))


def get_device_setting() -> str:
    """Return `auto` only on a machine that may have a choice."""
    setting = _setting.get()
    return "cpu" if setting == "auto" and not _has_nvidia_driver() else setting


@contextmanager
def use_device(setting: str | None) -> Iterator[None]:
    """None keeps the present setting."""
    if setting not in (None, *get_args(DeviceSetting)):
        raise UsageError(f"device is {setting!r}; choose from {', '.join(get_args(DeviceSetting))}")
    if setting == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise UsageError("device is 'cuda', but torch finds no CUDA device; choose auto or cpu")
    token = _setting.set(setting or _setting.get())
    try:
        yield
    finally:
        _setting.reset(token)
