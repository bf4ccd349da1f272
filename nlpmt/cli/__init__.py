"""The command line: the one place where an exception becomes an exit status.

Commands import what they need when they run, so that `--help` and a config's syntax errors wait for nothing.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from nlpmt import interrupts, storage
from nlpmt.cli import benchmarks, experiment, report, trained
from nlpmt.errors import Interrupted, RunError, UserError, is_out_of_memory, out_of_memory_message, printable, suggest
from nlpmt.standard_streams import outliving_readers

COMMANDS = {
    "download": benchmarks.download_command,
    "evaluate": trained.evaluate_command,
    "export": trained.export_command,
    "predict": trained.predict_command,
    "report": report.report_command,
    "submit": benchmarks.submit_command,
    "sweep": experiment.sweep_command,
    "tasks": experiment.tasks_command,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        with interrupts.handled_by(interrupts.stop_at_once):
            if not arguments or arguments[0].startswith("-"):
                experiment.run_command(arguments, COMMANDS)
            elif arguments[0] in COMMANDS:
                COMMANDS[arguments[0]](arguments[1:])
            else:
                name = arguments[0]
                hint = f"Write --config {name}." if Path(name).is_file() else suggest(name, COMMANDS)
                raise UserError(f"There is no command {name!r}. {hint}")
    except UserError as error:
        return _failed(f"Error: {error}", 2)
    except Interrupted as stop:
        return _failed(str(stop), 128 + stop.signum)
    except RunError as error:
        return _failed(f"Error: {error}", 1)
    except BrokenPipeError:
        return 1
    except Exception as error:
        if is_out_of_memory(error):
            return _failed(f"Error: {out_of_memory_message(error)}", 1)
        if message := storage.full_disk_message(error):
            return _failed(f"Error: {message}", 1)
        raise
    return 0


def _failed(message: str, status: int) -> int:
    with outliving_readers():  # the terminal may have closed
        print(printable(message, keep="\n\t"), file=sys.stderr)
    return status
