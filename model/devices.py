"""Which devices to run on, and in which number format."""

import ctypes
import platform

import torch

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
NAMES = {dtype: name for name, dtype in DTYPES.items()}

# fp32 means fp32. cuDNN would otherwise round to TF32, and tables would differ between cards.
torch.backends.cudnn.allow_tf32 = False


def available() -> list[torch.device]:
    """Every visible GPU, or else Apple's MPS, or else the CPU."""
    gpus = [torch.device("cuda", i) for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    return gpus or [torch.device("mps" if torch.backends.mps.is_available() else "cpu")]


def dtype(precision: str, device: torch.device, training: bool) -> torch.dtype:
    """`auto` trains in the fastest type that the hardware has natively, and tests in fp32."""
    if precision != "auto":
        return DTYPES[precision]
    if training and device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else torch.float32
    if training and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def reuse_memory() -> None:
    """glibc hands freed activations back to the system, and each step then pays to have them mapped again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        mallopt(-2, 2**27)  # M_TOP_PAD, which keeps the heaps of other threads too
