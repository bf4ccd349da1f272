"""Records the hardware, library versions and math modes on which a run's exact results depend."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Mapping
from typing import Any

import torch

from nlpmt.kernels import backends
from nlpmt.model import Encoder
from nlpmt.parallel import Setup
from nlpmt.parallel.determinism import CUBLAS_WORKSPACE
from nlpmt.processor import cpuinfo, processor_name
from nlpmt.version import __version__

LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy")
# Each makes a library choose other kernels than the hardware alone would.
_VARIABLES = (
    *("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ONEDNN_DEFAULT_FPMATH_MODE"),
    *("OPENBLAS_CORETYPE", "NVIDIA_TF32_OVERRIDE", CUBLAS_WORKSPACE),
)


def arithmetic(setup: Setup, encoder: Encoder) -> dict[str, Any]:
    """The `setup.arithmetic` of results.json. The processor counts beside a GPU too, since it computes the scores."""
    on_gpu = setup.device_type == "cuda"
    # A virtual machine may give several generations of processor one name.
    extensions = sorted(set(re.findall(r"\b(?:avx512|amx)_(?:bf16|fp16)\b", cpuinfo())))
    found = {
        "device": " + ".join(sorted(set(map(torch.cuda.get_device_name, setup.devices)))) if on_gpu else "cpu",
        "processor": processor_name(),
        "instructions": " ".join([torch.backends.cpu.get_cpu_capability(), *extensions]),
        "precision": setup.precision,
        "packed": encoder.packed,
        "compile": encoder.options.compile,
        "fp32_matmul": (torch.backends.cuda if on_gpu else torch.backends.mkldnn).matmul.fp32_precision,
        "onednn": torch.backends.mkldnn.enabled,
        "nlpmt": __version__,
        "python": ".".join(platform.python_version_tuple()[:2]),
    }
    found |= {name: importlib.metadata.version(name) for name in (*LIBRARIES, *["peft"] * bool(encoder.options.lora))}
    if on_gpu:
        kernels = " + ".join(sorted({backends.describe(torch.device(name)) for name in setup.devices}))
        found |= {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version(), "kernels": kernels}
    return found | {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The entries that differ, as text for a message; empty if there are none."""
    keys = (key for key in {**before, **now} if before.get(key) != now.get(key))
    return "; ".join(f"{key} was {before.get(key, 'not set')}, now {now.get(key, 'not set')}" for key in keys)
