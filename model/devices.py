"""Which devices to run on, and in which number format."""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache

import torch

from . import ModelError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
OTHER_BUILD = (
    "Update the driver, or install the build for it from https://pytorch.org/get-started/locally/. For an older card "
    "or driver, and on Windows: pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"
)

# fp32 means fp32. cuDNN would otherwise round to TF32, and tables would differ between cards.
torch.backends.cudnn.allow_tf32 = False


@cache
def cuda_fault() -> str:
    """Why an NVIDIA card that is there cannot be used, or nothing."""
    if torch.cuda.is_available():
        kernels = [int(sm) for sm in re.findall(r"sm_([0-9]+)", " ".join(torch.cuda.get_arch_list()))]
        for i in range(torch.cuda.device_count()):
            major, minor = torch.cuda.get_device_capability(i)
            if 10 * major + minor < min(kernels, default=0):
                return f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(i)}."
    elif os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and (tool := shutil.which("nvidia-smi")):
        cards = subprocess.run([tool, "-L"], capture_output=True, text=True, check=False).stdout
        if "GPU" in cards:
            return f"This machine has an NVIDIA card, but torch {torch.__version__} cannot use it."
    return ""


def available(choice: str = "auto", quiet: bool = False) -> list[torch.device]:
    """For model.device. `auto` is every visible GPU, or else Apple's MPS, or else the CPU."""
    if choice in ("auto", "cuda"):
        fault = cuda_fault()
        if torch.cuda.is_available() and not fault:
            return [torch.device("cuda", i) for i in range(torch.cuda.device_count())]
        if choice == "cuda":
            raise ModelError(f"model.device is cuda. {fault or 'torch finds no NVIDIA card.'} {OTHER_BUILD}")
        if fault and not quiet:
            print(f"{fault} The CPU runs instead, which is far slower. {OTHER_BUILD}", file=sys.stderr)
    if choice != "cpu" and torch.backends.mps.is_available():
        return [torch.device("mps")]
    if choice == "mps":
        raise ModelError("model.device is mps, but torch finds no Apple GPU. Set model.device=auto.")
    return [torch.device("cpu")]


def native(device: torch.device) -> set[str]:
    """The half precisions that `device` has in hardware."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return {name for name, since in (("fp16", 7), ("bf16", 8)) if generation >= since}
    return {"bf16"} if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else set()


def training_precision(precision: str, natives: list[set[str]]) -> str:
    """`auto` is the best type that every device has."""
    if precision != "auto":
        return precision
    shared = set.intersection(*natives)
    return next((half for half in ("bf16", "fp16") if half in shared), "fp32")


def spare_memory(device: torch.device) -> float:
    """Bytes for activations, where model.memory does not say."""
    if device.type == "cuda":
        return 0.4 * float(torch.cuda.get_device_properties(device).total_memory)
    return 0.4 * torch.mps.recommended_max_memory() if device.type == "mps" else 2.4e9


def reuse_memory() -> None:
    """glibc hands freed activations back to the system, and each step then pays to have them mapped again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD
        mallopt(-3, 2**25)  # M_MMAP_THRESHOLD
        mallopt(-2, 2**27)  # M_TOP_PAD, which keeps the heaps of other threads too
