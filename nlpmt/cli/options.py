"""The flags that commands share."""

import argparse
from collections.abc import Sequence
from typing import Any


class OneValue(argparse.Action):
    """For a flag that repeats in other commands, and whose last value would otherwise win in silence."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, option_string: str | None = None
    ) -> None:
        if getattr(options, self.dest) not in (None, value):
            parser.error(f"give {self.option_strings[0]} once, and repeat the command for each other value")
        setattr(options, self.dest, value)


def command_parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(f"nlpmt {command}".strip(), description=description, epilog=epilog)


def config_parser(command: str, description: str, epilog: str | None = None) -> argparse.ArgumentParser:
    """A parser with --config and --overrides."""
    parser = command_parser(command, description, epilog)
    flags = ("--config", "--config_file", "-c")
    parser.add_argument(*flags, nargs="+", action="extend", default=[], metavar="FILE", help="HOCON; later files win")
    add_overrides(parser, 'settings such as "lr = 1e-5, batch_size = 8"')
    return parser


def add_overrides(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--overrides", "-o", action="append", default=[], metavar="TEXT", help=help)


def parse_with_config(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    """For the commands that have nothing to do without some settings."""
    options = parser.parse_args(arguments)
    if not options.config and not options.overrides:
        parser.error("give --config FILE, --overrides TEXT or both")
    return options
