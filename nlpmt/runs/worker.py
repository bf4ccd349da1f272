"""The entry point of each worker process of `ddp`."""

from typing import Any

from nlpmt.errors import ConfigError
from nlpmt.parallel.launch import serve
from nlpmt.runs.entry import load_config, run_config, setup_for
from nlpmt.standard_streams import outliving_readers
from nlpmt.training.balancers import choose_balancer
from nlpmt.training.loggers import check_loggers


@outliving_readers()
def work(files: list[str], texts: list[str]) -> dict[str, Any]:
    try:
        config = load_config(files, texts)
        check_loggers(config)
        if config.do_pretrain or config.do_target_task_training:
            choose_balancer(config)
        setup = setup_for(config, launching=True)
    except ConfigError as error:  # the launching process took the same config, so it knows names that this one lacks
        raise ConfigError(
            "The workers are new processes, and know nothing that a notebook or a script has registered. Move that "
            f"code to a file and list it in plugins, or set strategy = dp or single. A worker said: {error}"
        ) from error
    return run_config(config, setup, files, texts)


if __name__ == "__main__":
    serve(work)
