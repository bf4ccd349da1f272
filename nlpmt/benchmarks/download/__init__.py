"""Downloads the built-in tasks' data from the Hugging Face hub. See `docs/download.md`."""

from nlpmt.benchmarks.download.folder import Outcome, download
