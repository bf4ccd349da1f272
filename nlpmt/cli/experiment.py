"""The commands that read a config: the one without a name, which runs an experiment; `sweep`; and `tasks`."""

import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nlpmt import console
from nlpmt.cli.options import config_parser, parse_with_config
from nlpmt.config import read_layers
from nlpmt.run_files import TENSORBOARD
from nlpmt.standard_streams import outliving_readers
from nlpmt.sweep.early import check_early
from nlpmt.version import __version__


@outliving_readers()
def run_command(arguments: Sequence[str], commands: Iterable[str]) -> None:
    parser = config_parser(
        "",
        "Train one encoder on many tasks, transfer it and score it. Repeating a command resumes its run.",
        f"Other commands, each with its own --help: {', '.join(commands)}.",
    )
    parser.add_argument("--dry-run", action="store_true", help="check the config and the data, and train nothing")
    parser.add_argument("--tensorboard", "-t", action="store_true", help="serve TensorBoard while running")
    parser.add_argument("--tensorboard_port", type=int, default=6006, metavar="PORT", help="6006 by default")
    parser.add_argument("--remote_log", "-r", action="store_true", help="jiant's flag; does nothing")
    parser.add_argument("--notify", metavar="ADDRESS", help="jiant's flag; does nothing")
    parser.add_argument("--version", action="version", version=f"nlpmt {__version__}")
    options = parse_with_config(parser, arguments)
    read_layers(options.config, options.overrides)
    for flag in ("remote_log", "notify"):
        if getattr(options, flag):
            print(f"--{flag} is accepted for jiant's scripts, and does nothing.")

    from nlpmt.runs.dry_run import dry_run
    from nlpmt.runs.entry import load_config, run, setup_for

    if options.dry_run:
        config = load_config(options.config, options.overrides)
        with console.log_to_console(warnings_only=True):
            print(dry_run(config))
        return
    with ExitStack() as stack:
        if options.tensorboard:
            config = load_config(options.config, options.overrides)
            if setup_for(config, launching=True).rank == 0:
                stack.enter_context(_tensorboard(config.run_dir / TENSORBOARD, options.tensorboard_port))
        run(options.config, options.overrides)


@contextmanager
def _tensorboard(events: Path, port: int) -> Iterator[None]:
    print(f"TensorBoard: http://localhost:{port}")
    server = subprocess.Popen([sys.executable, "-m", "tensorboard.main", f"--logdir={events}", f"--port={port}"])
    try:
        yield
    finally:
        server.kill()
        server.wait()


@outliving_readers()
def sweep_command(arguments: Sequence[str]) -> None:
    parser = config_parser(
        "sweep",
        "Run every cell of a config's sweep block. Repeating the command skips finished runs and resumes the others.",
        "For example: sweep { grid { lr = [1e-5, 3e-5] }, seeds = [1, 2, 3] }",
    )
    parser.add_argument("--dry-run", action="store_true", help="check the cells, list their state, and train nothing")
    options = parse_with_config(parser, arguments)
    check_early(read_layers(options.config, options.overrides))

    from nlpmt.sweep.driver import sweep

    sweep(options.config, options.overrides, options.dry_run)


def tasks_command(arguments: Sequence[str]) -> None:
    parser = config_parser("tasks", "List the tasks; with a config, its plugins' and its own too.")
    options = parser.parse_args(arguments)
    layers = read_layers(options.config, options.overrides)

    from nlpmt.catalogue import describe_tasks
    from nlpmt.registry import load_plugins

    load_plugins(layers.plugins)
    print(describe_tasks(layers.declarations))
