"""Launches Triton kernels. Call `triton_launch.launch` through the module, so that a benchmark can count the calls."""

from typing import Any

import torch


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    """Run the kernel on the device of its first argument. Triton alone would take the thread's current device."""
    with torch.cuda.device(args[0].get_device()):
        kernel[grid](*args, enable_fp_fusion=True, **options)  # its default differs between versions
