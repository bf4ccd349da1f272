"""From HOCON files and overrides to a checked `Config`: `read_layers`, then load the plugins, then `build_config`.

A key passes `hocon` (parsing, merging and substitutions), `settings` and `values` (scope and type), and `build`, which
fills the dataclasses of `schema` and calls `checks` and `notes`. To add a key, add its field to `schema`, or to the
`Declaration` of the one kind that reads it.
"""

from nlpmt.config.build import build_config
from nlpmt.config.dump import dump_config
from nlpmt.config.identity import chosen_settings, defining_settings, stored_value
from nlpmt.config.layers import Layers, read_layers
from nlpmt.config.mixing import loss_scales, task_weights
from nlpmt.config.names import TaskNames
from nlpmt.config.schema import (
    Config,
    DeclarationKeys,
    DeviceOptions,
    EncoderOptions,
    HeadOptions,
    InputOptions,
    LoraOptions,
    Optimizer,
    TaskOptions,
    TrainOptions,
)
