"""`nlpmt download`."""

import os
from collections.abc import Sequence
from pathlib import Path

from nlpmt import console
from nlpmt.cli.options import command_parser


def main(arguments: Sequence[str]) -> None:
    parser = command_parser(
        "download",
        "Fetch built-in tasks from the Hugging Face hub, into the layout that data_dir expects.",
        "Only missing files are fetched, and none is ever overwritten. To fetch one again, delete it.",
    )
    parser.add_argument("names", nargs="+", metavar="NAMES", help="tasks, aliases or the groups glue and superglue")
    parser.add_argument(
        "--to",
        type=Path,
        default=os.environ.get("JIANT_DATA_DIR") or "data",
        metavar="DIR",
        help="the data folder; by default JIANT_DATA_DIR or data, as for data_dir",
    )
    options = parser.parse_args(arguments)

    from nlpmt.benchmarks.download import download

    with console.log_to_console():
        outcomes = download(options.names, options.to.expanduser())
    print(console.table(("task", "file", "rows", "state"), outcomes))
