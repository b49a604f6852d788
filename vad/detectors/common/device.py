"""The device and precision that torch uses."""

import numpy as np
import torch

from vad.core.devices import get_device_setting

CUDA_BATCH_SIZE = 128  # timesteps


def select_device() -> torch.device:
    """Return CUDA if it is available, and the `device` setting allows it."""
    if get_device_setting() == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False  # some features differ only in their fourth digit
    return torch.device("cuda")


def select_batch_size() -> int:
    return CUDA_BATCH_SIZE if select_device().type == "cuda" else 1


def copy_to_device(array: np.ndarray) -> torch.Tensor:
    """From pinned memory, the copy to a GPU overlaps earlier work."""
    device = select_device()
    tensor = torch.tensor(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def use_mixed_precision() -> torch.autocast:
    """Use bfloat16 on a GPU that supports it. A CPU keeps float32, so that all CPUs give the same scores."""
    device_type = select_device().type
    is_enabled = device_type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast(device_type, torch.bfloat16, enabled=is_enabled, cache_enabled=False)  # as CUDA graphs need
