"""What the system says of the processor."""

import platform
import re
from pathlib import Path


def cpuinfo() -> str:
    """Linux's description; elsewhere, nothing."""
    path = Path("/proc/cpuinfo")
    return path.read_text(encoding="utf-8") if path.exists() else ""


def processor_name() -> str:
    name = re.search(r"model name\s*: (.*)", cpuinfo())
    return name[1] if name else platform.machine()
