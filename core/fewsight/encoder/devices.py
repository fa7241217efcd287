"""Which device to run on, and whether it still works."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fewsight.errors import DeviceError

logger = logging.getLogger(__name__)

_CUDA_ERROR_MEMORY_ALLOCATION = 2


def find_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. `auto` takes the CPU, and says why, if the card can't run this torch."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "cpu" or (name == "auto" and not present):
        return torch.device("cpu")
    if (wanted := "cuda:0" if name in ("auto", "cuda") else name) not in present:
        build = "" if torch.backends.cuda.is_built() else " This build of torch is for the CPU alone."
        raise DeviceError(
            f"There is no device {name!r} here; choose from {', '.join(['auto', 'cpu', *present])}.{build}"
        )
    device = torch.device(wanted)
    if cause := _why_unusable(device):
        if name != "auto":
            raise DeviceError(f"{device} can't be used: {cause}")
        logger.warning("Running on the CPU, because %s can't be used: %s", device, cause)
        return torch.device("cpu")
    _keep_to_built_kernels()
    return device


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation on the device failed, which leaves the device usable.

    Only torch's allocator raises `OutOfMemoryError`. CUDA also allocates by itself, for a context, a graph or a kernel
    that it loads, and then torch raises an `AcceleratorError` with CUDA's code. A library such as cuBLAS or cuSOLVER
    gives a plain `RuntimeError` that names its status.
    """
    if isinstance(error, torch.AcceleratorError):
        return getattr(error, "error_code", None) == _CUDA_ERROR_MEMORY_ALLOCATION
    return isinstance(error, torch.OutOfMemoryError) or "_STATUS_ALLOC_FAILED" in str(error)


@contextmanager
def allocating(device: torch.device, purpose: str) -> Iterator[None]:
    """Raises a DeviceError if the block runs out of the device's memory."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise DeviceError(f"{device} has too little free memory for {purpose}.") from error
        raise


def is_lost(device: torch.device) -> bool:
    """After an error such as an illegal address, CUDA fails every call of the process until it ends."""
    if device.type == "cuda":
        try:
            torch.cuda.synchronize(device)
        except RuntimeError as error:
            return not is_out_of_memory(error)
    return False


def _why_unusable(device: torch.device) -> str | None:
    """A card is counted even if its driver or its architecture is too old, so the only proof is to run a kernel."""
    build = f"torch {torch.__version__}, which is built for CUDA {torch.version.cuda}"
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own would say the same in twenty lines
            major, minor = torch.cuda.get_device_capability(device)
        built = [int(arch[3:].rstrip("af")) for arch in torch.cuda.get_arch_list() if arch.startswith("sm_")]
        if built and 10 * major + minor < min(built):
            return f"it is an sm_{major}{minor} card, and {build}, needs sm_{min(built)} or later."
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return "it has too little free memory."
        first_line = str(error).strip().partition("\n")[0]
        return f"it doesn't run {build} (CUDA 13 needs driver 580 or later). {first_line}"
    return None


def _keep_to_built_kernels() -> None:
    """Torch would compile a few kernels on first use, such as the outer product's, and need gcc and Python.h for it.

    The commands set TORCH_DISABLE_NATIVE_JIT. That is read when torch is imported, which a host may have done.
    """
    if native := getattr(torch.backends, "python_native", None):  # older releases compile nothing
        for language in native.all_dsls:
            getattr(native, language).enabled = False
