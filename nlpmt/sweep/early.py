"""Finds the mistakes in a sweep that need neither torch nor the tasks, so that the command reports them at once."""

from nlpmt import extras
from nlpmt.config import Layers
from nlpmt.config.settings import check_global_keys
from nlpmt.sweep.spec import errors_name_cell, layers_at, probes, read_spec


def check_early(layers: Layers) -> None:
    """The block, its libraries, and the global keys at each value of each axis."""
    spec = read_spec(layers.root)
    extras.require("A sweep", *spec.libraries)
    for point in probes((*spec.grid, *spec.space, *spec.seeds)):
        with errors_name_cell(point):
            check_global_keys(layers_at(layers, point))
