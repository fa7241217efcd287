"""Errors as torch raises them on a card."""

import torch


def cuda_error(code, text):
    """Made as in torch/csrc/Exceptions.cpp, with a code of `cudaError_t`."""
    error = torch.AcceleratorError(f"CUDA error: {text}")
    error.error_code = code
    return error


OUT_OF_MEMORY = {
    "torch": lambda: torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
    "cuda": lambda: cuda_error(2, "out of memory"),
    "cublas": lambda: RuntimeError(
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
    ),
}


def illegal_address():
    return cuda_error(700, "an illegal memory access was encountered")
