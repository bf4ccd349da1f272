"""The `report` command."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from nlpmt.cli.options import command_parser
from nlpmt.errors import UserError
from nlpmt.report.text import printable

_WIDTH_IN_A_PIPE = 200


def report_command(arguments: Sequence[str]) -> None:
    parser = command_parser(
        "report", "Compare every run under a folder. Prints a table, and writes report.html, .csv, .md and .tex there."
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="a project, an experiment or one run")
    baseline = "a run, a row's label, or a setting such as lr=2e-5; single task by default"
    parser.add_argument("--baseline", metavar="WHICH", help=baseline)
    parser.add_argument("--split", choices=("val", "test", "train"), default="val", help="val by default")
    metric = "another metric than the task's val_metric; may repeat"
    parser.add_argument("--metric", type=_task_metric, action="append", default=[], metavar="TASK=NAME", help=metric)
    parser.add_argument("--to", type=Path, metavar="DIR", help="write the files there instead")
    options = parser.parse_args(arguments)

    try:
        _report(options)
    except UserError as error:  # its suggestions quote the names of runs
        raise UserError(printable(error)) from None


def _report(options: argparse.Namespace) -> None:
    from nlpmt.report.formats import terminal, write_report
    from nlpmt.report.study import Study

    baseline = options.baseline and options.baseline.replace("no intermediate", "single task")  # its former label
    study = Study(options.folder, baseline, options.split, dict(options.metric))
    try:
        if not study.rows:
            raise UserError(
                f"No finished run under {options.folder} has a {options.split} score. Finish one, or change --split."
            )
        written = write_report(study, options.to or options.folder)
    finally:  # after the files, which a closed pipe must not cost
        print(terminal(study, shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH_IN_A_PIPE))
    print("", *(f"Wrote {printable(path)}" for path in written), sep="\n")


def _task_metric(text: str) -> tuple[str, str]:
    task, _, metric = (part.strip() for part in text.partition("="))
    if not (task and metric):
        raise argparse.ArgumentTypeError(f"{text!r} should be TASK=NAME, such as mrpc=f1")
    return task, metric
