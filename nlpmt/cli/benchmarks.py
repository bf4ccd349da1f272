"""The commands for the public benchmarks: `download` and `submit`."""

from collections.abc import Sequence
from pathlib import Path

from nlpmt import console
from nlpmt.cli.options import command_parser
from nlpmt.config.layers import default_folders
from nlpmt.submit import BOARDS, submit


def download_command(arguments: Sequence[str]) -> None:
    parser = command_parser(
        "download",
        "Fetch built-in tasks from the Hugging Face hub, into the layout that data_dir expects.",
        "Only missing files are fetched, and none is ever overwritten. To fetch one again, delete it.",
    )
    parser.add_argument("names", nargs="+", metavar="NAMES", help="tasks, aliases or the groups glue and superglue")
    data_dir = default_folders()["data_dir"]
    parser.add_argument("--to", type=Path, default=data_dir, metavar="DIR", help="by default JIANT_DATA_DIR or data")
    options = parser.parse_args(arguments)

    from nlpmt.benchmarks.download import download

    with console.log_to_console():
        outcomes = download(options.names, options.to.expanduser())
    print(console.table(("task", "file", "rows", "state"), outcomes))


def submit_command(arguments: Sequence[str]) -> None:
    parser = command_parser(
        "submit", "Gather and check the GLUE or SuperGLUE leaderboard files of runs, and zip them. Nothing is uploaded."
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders")
    parser.add_argument("--to", required=True, type=Path, metavar="FILE.zip", help="the archive to write")
    parser.add_argument("--benchmark", type=str.lower, choices=BOARDS, help="needed if the runs have tasks of both")
    prefer = "the run to take a task from where several have it; may repeat, and the first wins"
    parser.add_argument("--prefer", action="append", default=[], type=Path, metavar="RUN", help=prefer)
    parser.add_argument("--partial", action="store_true", help="write the archive even if tasks are missing")
    parser.add_argument("--force", action="store_true", help="replace a different file at FILE.zip")
    options = parser.parse_args(arguments)
    done = submit(options.runs, options.to, options.benchmark, options.prefer, options.partial, options.force)
    print(console.table(("file", "predictions", "run"), [(s.name, s.size, str(run)) for s, run in done.taken.items()]))
    lacking = f" It lacks {', '.join(sheet.name for sheet in done.missing)}." if done.missing else ""
    print(f"\nWrote {options.to} for {done.board.title}.{lacking}")
