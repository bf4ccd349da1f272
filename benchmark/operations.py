"""Counts what a training step of bert-base in bf16 would ask of a GPU: stock transformers with SDPA against nlpmt.

    python benchmark/operations.py

It needs no GPU and no download, and computes nothing: both models run forward and backward on torch's meta device.
"""

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from torch import Tensor, nn

from benchmark import generated
from benchmark.common import exit_status, markdown_table, publish
from benchmark.meta_gpu import META, Count, as_gpu
from nlpmt import ClassificationTask, Example
from nlpmt.batch import Batch, model_inputs
from nlpmt.config import EncoderOptions, InputOptions, TaskOptions
from nlpmt.kernels import backends, triton_launch
from nlpmt.kernels.blockwise import Blockwise
from nlpmt.kernels.reference import Backend
from nlpmt.model.backbone import Backbone
from nlpmt.model.encoder import Encoder
from nlpmt.model.multitask import ForwardSpec, MultiTaskModel
from nlpmt.tasks.preparation import TaskData

BATCHES = ("32xmrpc", "32xrte", "32x512", "8x2048", "1x8192")
STOCK, TRITON, FALLBACK = "stock", "nlpmt", "nlpmt without Triton"


@dataclass
class Cost:
    """The operations of a forward and a backward pass, by name, and the bytes that are kept between the two."""

    by_name: dict[str, int]
    saved_bytes: int

    @property
    def operations(self) -> int:
        return sum(self.by_name.values())


def cost(model: nn.Module, loss: Callable[[], Tensor]) -> Cost:
    """That of a second step, since the first fills caches."""
    for _ in range(2):
        model.zero_grad()
        with Count() as count, mock.patch.object(triton_launch, "launch", count.launch):
            with as_gpu():
                found = loss()
            saved = count.live_bytes()
            found.backward()
    return Cost(dict(count.operations.most_common()), saved)


class _Generated(ClassificationTask):
    name, labels = "generated", generated.LABELS

    def __init__(self, examples: Sequence[Example], max_length: int) -> None:
        super().__init__(TaskOptions(inputs=InputOptions(max_length=max_length)))
        self._examples = examples

    def examples(self, split: str) -> Iterator[Example]:
        return iter(self._examples)


class Models:
    """One classifier, as transformers builds it and as nlpmt does by default."""

    def __init__(self, folder: Path, longest: int, **changes: int) -> None:
        import transformers

        name = generated.random_bert(folder / "model", max_position_embeddings=longest, **changes)
        self.folder, self.longest, self.backbone = folder, longest, Backbone(EncoderOptions(input_module=name))
        with META:
            config = transformers.AutoConfig.from_pretrained(name, attn_implementation="sdpa")
            self.stock = transformers.AutoModelForSequenceClassification.from_config(config).train()
        heads = {_Generated.name: lambda: _Generated([], longest).build_head(self.backbone)}
        self.ours = MultiTaskModel(Encoder(self.backbone, longest, precision="bf16"), heads, 0, "bf16").train().to(META)

    def batch(self, size: int, lengths: str) -> Batch:
        task = _Generated(generated.examples(lengths, size, self.backbone.tokenizer), self.longest)
        with tempfile.TemporaryDirectory(dir=self.folder) as cache:
            return TaskData(task, self.backbone, Path(cache))["train"].batch(range(size))

    def stock_cost(self, batch: Batch) -> Cost:
        """With dynamic padding. As in transformers, a batch with no padding has no mask."""
        lengths = batch["input_ids"].lengths
        size, longest = len(lengths), int(lengths.max())
        ids, types = (torch.empty(size, longest, dtype=torch.long, device=META) for _ in range(2))
        mask = torch.empty(size, 1, longest, longest, dtype=torch.bool, device=META)
        inputs = {"input_ids": ids, "token_type_ids": types, "labels": torch.empty(size, dtype=torch.long, device=META)}

        def loss() -> Tensor:
            with torch.autocast(META.type, torch.bfloat16):
                return self.stock(**inputs, attention_mask=mask if lengths.min() < longest else None).loss

        return cost(self.stock, loss)

    def our_cost(self, batch: Batch, backend: Backend) -> Cost:
        inputs = model_inputs(batch, META)
        with _chosen(backend):
            return cost(self.ours, lambda: self.ours(inputs, ForwardSpec(_Generated.name)).loss_sum)

    def costs(self, size: int, lengths: str) -> dict[str, Cost]:
        batch = self.batch(size, lengths)
        return {STOCK: self.stock_cost(batch)} | {name: self.our_cost(batch, own) for name, own in _backends().items()}


def _backends() -> dict[str, Backend]:
    if not importlib.util.find_spec("triton"):
        return {FALLBACK: Blockwise()}
    from nlpmt.kernels.triton_backend import TritonBackend

    class Unprobed(TritonBackend):
        def passes(self, variant: object) -> bool:
            return True

    return {TRITON: Unprobed(), FALLBACK: Blockwise()}


@contextmanager
def _chosen(backend: Backend) -> Iterator[None]:
    """Replace `backend_for` in every module that has imported it."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("nlpmt.")]
    with ExitStack() as stack:
        for module in [module for module in modules if vars(module).get("backend_for") is backends.backend_for]:
            stack.enter_context(mock.patch.object(module, "backend_for", lambda device: backend))
        yield


def tables(costs: Mapping[str, Mapping[str, Cost]]) -> list[str]:
    """`costs` is by batch, then by side."""
    sides, parts = list(next(iter(costs.values()))), []
    for title, field, unit, form in (("Operations", "operations", 1, ",.0f"), ("Saved, GB", "saved_bytes", 1e9, ".2f")):
        rows = []
        for batch, by_side in costs.items():
            stock, *ours = (getattr(by_side[side], field) / unit for side in sides)
            rows.append([batch, f"{stock:{form}}", *(f"{own:{form}} ({own / stock:.2f})" for own in ours)])
        parts.append(markdown_table([title, *sides], rows))
    legend = (
        "One forward and backward pass of bert-base in bf16, with dropout, counted on the meta device. An operation is "
        "a call of a torch operator or a Triton kernel that writes on the device: views and empty allocations do not "
        "count. Saved is all that the forward pass allocated and still holds at its end, with the bf16 copies of the "
        "weights. In brackets: the ratio to stock."
    )
    return [*parts, legend + " Triton is not installed, so its kernels were not counted." * (TRITON not in sides)]


def _batch(text: str) -> tuple[int, str]:
    size, _, lengths = text.partition("x")
    if not (size.isdecimal() and int(size) and lengths):
        raise argparse.ArgumentTypeError(f"{text!r} is not a batch such as 32xrte or 8x2048")
    return int(size), lengths


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    batches = f"each is SIZExLENGTH, or SIZExTASK with the lengths of {', '.join(generated.LENGTHS)}"
    parser.add_argument("--batches", nargs="+", type=_batch, default=list(map(_batch, BATCHES)), help=batches)
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), default="runs/operations")
    options = parser.parse_args(argv)
    longest = max(max(generated.lengths(lengths, size)) for size, lengths in options.batches)
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.out) as scratch:
        models = Models(Path(scratch), longest)
        costs = {f"{size} × {lengths}": models.costs(size, lengths) for size, lengths in options.batches}
    raw = {batch: {side: asdict(own) for side, own in by_side.items()} for batch, by_side in costs.items()}
    publish(options.out, "operations", tables(costs), {"costs": raw})


if __name__ == "__main__":
    sys.exit(exit_status(main))
