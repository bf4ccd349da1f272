"""Pairs a head's tensors with those of a stock transformers model, and measures whether the two give equal outputs."""

import copy
from collections.abc import Collection, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, model_inputs
from nlpmt.config import EncoderOptions, HeadOptions
from nlpmt.data import Features, Tokenizer
from nlpmt.data.dataset import Dataset, write_dataset
from nlpmt.model import Encoder, ForwardSpec, MultiTaskModel
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import DropoutKeys, using_keys
from nlpmt.model.stock import encoder_of
from nlpmt.tasks import Task
from nlpmt.tasks.hf_export import ExportForm, NotExportable

TOLERANCE = 1e-4  # of an output, or of 1 if that is more
_CPU = torch.device("cpu")


def stock_head(stock: Any, in_encoder: Collection[str]) -> dict[str, nn.Parameter]:
    """A stock model's parameters beyond those that the encoder has, by name and in order."""
    base = encoder_of(stock.base_model).named_parameters(remove_duplicate=False)
    shared = {parameter for name, parameter in base if name in in_encoder}
    return {name: parameter for name, parameter in stock.named_parameters() if parameter not in shared}


def own_parameters(head: nn.Module, encoder: Encoder) -> list[nn.Parameter]:
    shared = set(encoder.parameters())
    return [parameter for parameter in head.parameters() if parameter not in shared]


@torch.no_grad()
def copy_layers(sources: list[nn.Parameter], targets: list[nn.Parameter], scale: float, stock: Any) -> None:
    """Either way between a head and a stock model's, with the last layer times `scale`."""
    if [parameter.shape for parameter in sources] != [parameter.shape for parameter in targets]:
        raise NotExportable(f"its layers are not those of {type(stock).__name__}")
    last_layer = max((number for number, parameter in enumerate(sources) if parameter.ndim > 1), default=0)
    for number, (target, source) in enumerate(zip(targets, sources, strict=True)):
        target.copy_(source * scale if number >= last_layer else source)


def tokenizer_for(form: ExportForm, stock_tokenizer: Any) -> Any:
    """A copy that cuts and pads as the run does."""
    tokenizer = copy.deepcopy(stock_tokenizer)
    tokenizer.model_max_length = form.max_length
    tokenizer.padding_side = tokenizer.truncation_side = "right"
    return tokenizer


def unusual_settings(head: HeadOptions, encoder: EncoderOptions) -> str:
    """Those that can make a head differ from the stock one."""
    chosen = {key: getattr(head, key) for key in ("classifier", "pool_type")}
    chosen |= {key: getattr(encoder, key) for key in ("transformers_output_mode", "transformers_max_layer")}
    return ", ".join(f"{key} = {value}" for key, value in chosen.items() if value not in ("auto", "none", "top", None))


@torch.no_grad()
def probe_gap(
    model: MultiTaskModel, task: Task, tokenizer: Tokenizer, form: ExportForm, stock: Any, stock_tokenizer: Any
) -> float:
    """Compare the two from text to outputs. Raises NotExportable if they differ."""
    if not form.probes:
        raise NotExportable("max_length leaves no room for the texts with which the two are compared")
    gaps, name = [], type(stock).__name__
    for example, expected in zip(form.probes, _outputs(model, task, tokenizer, form), strict=True):
        try:
            found = form.ask(stock, stock_tokenizer, example)
        except (ValueError, TypeError, IndexError, RuntimeError, UnboundLocalError) as error:
            raise NotExportable(f"{name} fails on a probe: {error}") from error
        if found.shape != expected.shape:
            raise NotExportable(f"{name} gives other shapes than the run on a probe")
        # In a token's vector, or its scores for a whole vocabulary, rounding goes with the largest entry.
        size = expected.abs() if form.per_token is None else expected.abs().amax(-1, keepdim=True)
        gaps.append(((found - expected).abs() / size.clamp(min=1)).max())
    if not (gap := float(torch.stack(gaps).max())) <= TOLERANCE:
        raise NotExportable(f"the outputs of {name} are off by {gap:.2g} on a probe")
    return gap


def _outputs(model: MultiTaskModel, task: Task, tokenizer: Tokenizer, form: ExportForm) -> Iterator[Tensor]:
    if form.per_token is None:
        batch = _batch(form, list(form._features or task.encode(form.probes, tokenizer)))
        return iter(form._rows(model(batch, ForwardSpec(task.head_name)).outputs))
    texts = tokenizer.ids([example.text for example in form.probes])
    batch = _batch(form, [Features([tokenizer.join(ids)]) for ids in texts])
    layout = Layout(batch["sequence_lengths"], _CPU, model.encoder.packed, False)
    with using_keys(DropoutKeys(0, batch["position"], layout)):
        return iter(batch["input_ids"].like(form.per_token(model.encoder(batch, layout)[-1])))


def _batch(form: ExportForm, features: list[Features]) -> Batch:
    with TemporaryDirectory(prefix="nlpmt-") as scratch:
        path = Path(scratch, "probes.arrow")
        data = Dataset(path, write_dataset(path, [(form.probes, features)]))
        return model_inputs(data.batch(range(len(data))), _CPU)
