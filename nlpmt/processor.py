"""Reads the CPU's name and description."""

import platform
import re
from pathlib import Path


def cpuinfo() -> str:
    """The text of /proc/cpuinfo; empty outside Linux."""
    path = Path("/proc/cpuinfo")
    return path.read_text(encoding="utf-8") if path.exists() else ""


def processor_name() -> str:
    name = re.search(r"model name\s*: (.*)", cpuinfo())
    return name[1] if name else platform.machine()
