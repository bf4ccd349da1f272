"""`nlpmt predict`."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from nlpmt.cli.trained import input_parser, results_only
from nlpmt.console import log
from nlpmt.errors import DataError


def main(arguments: Sequence[str]) -> None:
    parser = input_parser("predict", "Write a JSON line with a trained run's prediction for each example of a file.")
    parser.add_argument("--output", metavar="FILE", help="standard output by default")
    options = parser.parse_args(arguments)

    from nlpmt.inference import scoring
    from nlpmt.inference.stored import StoredRun
    from nlpmt.inference.streams import STANDARD, examples_in, output_file
    from nlpmt.runs.results import json_line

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
