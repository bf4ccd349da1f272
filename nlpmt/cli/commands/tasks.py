"""`nlpmt tasks`."""

from collections.abc import Sequence

from nlpmt.cli.options import config_parser
from nlpmt.config import read_layers


def main(arguments: Sequence[str]) -> None:
    parser = config_parser("tasks", "List the tasks; with a config, its plugins' and its own too.")
    options = parser.parse_args(arguments)
    layers = read_layers(options.config, options.overrides)

    from nlpmt.catalogue import describe_tasks
    from nlpmt.registry import load_plugins

    load_plugins(layers.plugins)
    print(describe_tasks(layers.declarations))
