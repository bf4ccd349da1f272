"""The `tensorboard` logger, which writes event files into the run folder."""

from collections.abc import Mapping

from nlpmt.run_files import TENSORBOARD
from nlpmt.training.loggers.base import Logger, register_logger


@register_logger("tensorboard")
class TensorBoardLogger(Logger):
    def log(self, phase: str, step: int, values: Mapping[str, float]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for split in {name.partition("/")[0] for name in values}:
            with SummaryWriter(self.run_dir / TENSORBOARD / split, filename_suffix=f".{phase}.{step}") as writer:
                for name, value in values.items():
                    own, task, metric = name.split("/", 2)
                    if own == split:
                        writer.add_scalar(f"{task}/{task}_{metric}", value, step)
