"""The commands that read a trained run: `predict`, `evaluate` and `export`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import IO

from nlpmt import console
from nlpmt.cli.options import add_overrides, command_parser
from nlpmt.console import log
from nlpmt.errors import DataError

_FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "conll", "conllu", "txt", "xlsx")


def run_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = command_parser(command, description)
    parser.add_argument("run", metavar="RUN", help="a run folder, or one of its checkpoints")
    parser.add_argument("--task", metavar="T", help="may be left out if the run has one")
    add_overrides(parser, 'settings such as "cuda = -1, batch_size = 8", or the new place of a plugin')
    return parser


def input_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = run_parser(command, description)
    parser.add_argument(
        "--input",
        action="append",
        required=True,
        metavar="FILE",
        help="in the task's own layout, or a table with its text columns; - is standard input; may repeat",
    )
    parser.add_argument("--format", choices=_FORMATS, help="where the input's extension or content does not tell it")
    return parser


@contextmanager
def results_only() -> Iterator[IO[bytes]]:
    """Yield standard output. The log, and whatever a plugin prints, goes to standard error meanwhile."""
    sys.stdout.flush()
    results = sys.stdout.buffer
    with redirect_stdout(sys.stderr), console.log_to_console():
        yield results
    results.flush()


def predict_command(arguments: Sequence[str]) -> None:
    parser = input_parser("predict", "Write a JSON line with a trained run's prediction for each example of a file.")
    parser.add_argument("--output", metavar="FILE", help="standard output by default")
    options = parser.parse_args(arguments)

    from nlpmt.inference import scoring
    from nlpmt.inference.stored import StoredRun
    from nlpmt.inference.streams import STANDARD, examples_in, output_file
    from nlpmt.runs.predictions import json_line

    with ExitStack() as stack:
        output = stack.enter_context(results_only())
        run = StoredRun(options.run, options.overrides)
        task = run.task(options.task)
        if options.output not in (None, STANDARD):
            run.refuse_writing_to(Path(options.output), "--output")
            output = stack.enter_context(output_file(Path(options.output), options.input))
        examples = stack.enter_context(examples_in(task, options.input, options.format))
        count = 0
        for line in scoring.predict(run, task, examples, log.warning):
            output.write(json_line(line).encode())
            count += 1
        if not count:
            raise DataError(f"There is no example of {task.name} in {', '.join(options.input)}.")
        log.info("Predicted %s example%s.", f"{count:,}", "s" * (count != 1))


def evaluate_command(arguments: Sequence[str]) -> None:
    options = input_parser("evaluate", "Score a trained run on a labelled file, and print JSON.").parse_args(arguments)

    from nlpmt.inference import scoring
    from nlpmt.inference.stored import StoredRun
    from nlpmt.inference.streams import examples_in

    with results_only() as output:
        run = StoredRun(options.run, options.overrides)
        task = run.task(options.task)
        with examples_in(task, options.input, options.format) as examples:
            scores = scoring.score(run, task, examples, log.warning, ", ".join(options.input))
        output.write(f"{json.dumps(scores, indent=2, ensure_ascii=False)}\n".encode())


def export_command(arguments: Sequence[str]) -> None:
    parser = run_parser("export", "Write a folder that transformers loads without nlpmt, and check its outputs.")
    parser.add_argument("--to", required=True, type=Path, metavar="DIR", help="new, empty, or an earlier export")
    parser.add_argument("--encoder-only", action="store_true", help="leave the task's head out")
    options = parser.parse_args(arguments)

    from nlpmt.inference.export import export

    with results_only() as output:
        record = export(options.run, options.task, options.to, options.encoder_only, options.overrides)
        to = str(options.to)
        ways = [f"transformers.pipeline({record['pipeline']!r}, {to!r})"] if record["pipeline"] else []
        ways.append(f"transformers.{record['auto_class']}.from_pretrained({to!r})")
        lines = [
            f"Exported {record['task'] or 'the encoder and tokenizer, without a head,'} to {to}. "
            f"On a probe its outputs differ from the run's by {record['largest_gap']:.1e}.",
            f"Load it with {' or '.join(ways)}.",
            *record["notes"],
        ]
        output.write(os.fsencode("".join(f"{line}\n" for line in lines)))
