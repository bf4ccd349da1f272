"""Fetches the built-in tasks from the Hugging Face hub. `docs/download.md` is its manual."""

from nlpmt.benchmarks.download.folder import Outcome, download

__all__ = ["Outcome", "download"]
