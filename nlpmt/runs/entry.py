"""Implements `nlpmt.run`: reads the config, and runs the experiment in this process or in workers."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from nlpmt import console, storage
from nlpmt.catalogue import task_names
from nlpmt.config import Config, build_config
from nlpmt.config.dicts import read_with_dicts
from nlpmt.errors import Interrupted, RunError, UserError, is_out_of_memory, out_of_memory_message
from nlpmt.parallel import STRATEGIES, Machine, Setup, setup_on
from nlpmt.parallel.gpu import kernel_settings
from nlpmt.parallel.launch import launch
from nlpmt.process_state import preserved
from nlpmt.registry import load_plugins
from nlpmt.runs.arguments import Files, Overrides, as_on_command_line
from nlpmt.runs.folder import RunFolder
from nlpmt.runs.phases import Experiment
from nlpmt.standard_streams import outliving_readers
from nlpmt.training.allocator import freed_memory_kept
from nlpmt.training.loggers import check_loggers
from nlpmt.training.memory import memory_advice


def run(config_files: Files = (), overrides: Overrides = None) -> dict[str, Any]:
    """Run an experiment, or resume it, and return what its `results.json` holds.

    The arguments are those of `--config` and `--overrides`, and a dict may stand in the place of any file or text. In a
    dict, a declared task's `train`, `val` and `test` may be a pandas data frame, a `datasets.Dataset` or a list of
    dicts. A mistake in the settings or in the data raises `UserError`.
    The caller's random generators, environment, logging and thread counts are left as they were.
    """
    with outliving_readers(), console.without_traceback(UserError, RunError, Interrupted):
        files, texts = as_on_command_line(config_files, overrides, _config)
        config = _config(files, texts)
        check_loggers(config)
        return run_config(config, setup_for(config, launching=True), files, texts)


def run_config(config: Config, setup: Setup, files: Sequence[str], texts: Sequence[str]) -> dict[str, Any]:
    """Workers read the config again, from `files` and `texts`."""
    # Not earlier: a plugin module is imported only once, so what its import sets must stay for the next run.
    with preserved():
        warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's, in a notebook; our bars need no ipywidgets
        return launch(setup, "nlpmt.runs.worker", [files, texts]) if setup.launch else _run_here(config, setup)


def _run_here(config: Config, setup: Setup) -> dict[str, Any]:
    with ExitStack() as stack:
        with memory_advice(setup, "as the run began"):
            strategy = stack.enter_context(STRATEGIES[setup.strategy](setup))
        stack.enter_context(kernel_settings(setup.precision))
        stack.enter_context(freed_memory_kept(one_heap=bool(setup.shards)))
        folder = RunFolder(config)
        stack.callback(folder.close)
        config = folder.config = strategy.on_main(folder.claim)
        if strategy.is_main:
            stack.enter_context(console.log_to_console())
            with storage.writing_to(config.local_log_path, "Set another local_log_path."):
                stack.enter_context(console.log_to_file(config.local_log_path))
        try:
            with memory_advice(setup, "while data or weights were loaded or saved"):
                return Experiment(config, strategy, folder).run()
        except (UserError, RunError, Interrupted) as error:
            console.log.error("%s", error)
            raise
        except Exception as error:
            if is_out_of_memory(error):
                console.log.error("The run failed.\n%s", out_of_memory_message(error))
            else:
                console.log.exception("The run failed.")
            raise


def load_config(config_files: Files = (), overrides: Overrides = None) -> Config:
    """Read and check a config, and store the data that it holds."""
    return _config(*as_on_command_line(config_files, overrides, _config))


def _config(files: Sequence[str], texts: Sequence[str]) -> Config:
    """The plugins are loaded on the way, since the config may name their tasks."""
    layers = read_with_dicts(files, texts)
    load_plugins(layers.plugins)
    return build_config(layers, task_names(layers.declarations))


def setup_for(config: Config, launching: bool = False) -> Setup:
    return setup_on(Machine.detect(config.devices.cuda), config.devices, launching)
