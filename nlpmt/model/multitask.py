"""The multi-task model: a shared encoder, and a head for each task."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Outputs, Ragged, size, values_of
from nlpmt.errors import ConfigError, RunError, UserError
from nlpmt.hashing import stable_key
from nlpmt.joint_batch import LOSSES, HeadView, rows_of, spread
from nlpmt.model.encoder import Encoder
from nlpmt.model.head import Encoded, Head, module_key
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import DropoutKeys, key_dropout, seeded, using_keys

GRADIENT_OF = "gradient of "  # before an output's name, a column of a batch: the gradient of the update's loss there
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class ForwardSpec:
    """Which head a forward pass runs, its dropout seed, and whether the encoder gets gradients.

    With `heads`, the batch is a joint one, and `head` names their declaration. The loss is then the sum of their loss
    sums, each times its entry in `scales`.
    """

    head: str
    key: int = 0  # a hash of the seed, phase and step in training, and a constant in evaluation
    train_encoder: bool = True
    heads: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()
    only_counts: bool = False  # the encoder does not run, and of the result only the heads' loss counts hold
    whole_update: bool = False  # this one pass holds all of an update, and so can add the head's loss over it
    loss_has_weights: bool = False  # in a replay: that loss has given some of the head's weights a gradient itself

    @property
    def branches(self) -> tuple[str, ...]:
        return self.heads or (self.head,)


class LayerMix(nn.Module):
    """ELMo's scalar mix: a learnt, scaled average of the encoder's layers."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(layers))
        self.gamma = nn.Parameter(torch.ones(()))

    def forward(self, layers: list[Tensor]) -> Tensor:
        return torch.stack(layers, dim=-1) @ (self.gamma * self.logits.softmax(0))


class Branch(nn.Module):
    """One task's own modules: its head, and its layer mix if it has one."""

    def __init__(self, head: Head, mix: LayerMix | None) -> None:
        super().__init__()
        self.head, self.mix = head, mix

    def forward(self, layers: list[Tensor], layout: Layout, batch: Batch) -> HeadOutput:
        return self.head(Encoded(self.mix(layers) if self.mix else layers[0], layout), batch)


class MultiTaskModel(nn.Module):
    """`forward` has no side effects, so that any number of replicas can run it at once."""

    def __init__(self, encoder: Encoder, heads: Mapping[str, Callable[[], Head]], seed: int, precision: str) -> None:
        super().__init__()
        self.encoder = encoder
        self.precision = precision
        self.heads = nn.ModuleDict()
        mixed = encoder.options.transformers_output_mode == "mix"
        for name, build in heads.items():
            with seeded(stable_key(seed, "head", name)):
                head = build()
            head.tie(encoder.model.get_input_embeddings())
            key_dropout(head, "head")
            self.heads[module_key(name)] = Branch(head, LayerMix(encoder.top_layer + 1) if mixed else None)

    def forward(self, batch: Batch, spec: ForwardSpec) -> HeadOutput:
        branches, device = [self.branch(head) for head in spec.branches], batch["input_ids"].values.device
        if size(batch) == 0:
            return self._with_gradient(HeadOutput(0.0, 0.0, {}), spec, device)
        cls_only = self.encoder.has_cls_only_path and all(own.head.reads_only_first_tokens() for own in branches)
        layout = Layout(batch["sequence_lengths"], device, self.encoder.packed, cls_only)
        dropout_keys = DropoutKeys(spec.key, batch["position"], layout, keyed=self.encoder.options.split_invariant)
        # Entered here, inside the replica, since DataParallel does not pass the dtype on to its threads.
        autocast = torch.autocast(device.type, _DTYPES[self.precision]) if self.precision in _DTYPES else nullcontext()
        with using_keys(dropout_keys), autocast:
            inputs = batch if spec.heads else branches[0].head.prepare(batch, dropout_keys)
            with torch.set_grad_enabled(torch.is_grad_enabled() and spec.train_encoder):
                layers = [] if spec.only_counts else self.encoder(inputs, layout)
            if spec.heads:
                result = self._run_heads(layers, layout, batch, spec)
            else:
                result = _checked(branches[0](layers, layout, inputs), spec.head, size(batch))
        if spec.whole_update:
            loss, count, _ = self.loss_over_update(spec.head, result.outputs, batch)
            result = HeadOutput(result.loss_sum + loss, result.loss_count + count, result.outputs)
        if replayed := [name for name in result.outputs if GRADIENT_OF + name in batch]:
            result = self._with_cached_gradients(result, batch, replayed, spec)
        return self._with_gradient(result, spec, device)

    def _with_cached_gradients(
        self, result: HeadOutput, batch: Batch, names: list[str], spec: ForwardSpec
    ) -> HeadOutput:
        """Add a term whose gradient at each of these outputs is the one that the batch holds for it."""
        pairs = ((values_of(result.outputs[name]), values_of(batch[GRADIENT_OF + name])) for name in names)
        total = sum(((own.float() * cached).sum() for own, cached in pairs if own.requires_grad), result.loss_sum)
        learns = spec.loss_has_weights or (isinstance(total, Tensor) and total.requires_grad)
        if not learns and self.trainable_parameters(spec):
            raise RunError(
                f"The head of {spec.head} gave the output {names[0]!r} to its loss_over_update, and that has no "
                "gradient. Return the tensor itself, without detach()."
            )
        return result._replace(loss_sum=total)

    def loss_over_update(self, head: str, outputs: Outputs, batch: Batch) -> HeadOutput:
        """Without outputs."""
        found = self.branch(head).head.loss_over_update(outputs, batch)
        if not (isinstance(found, tuple) and len(found) == 2):
            raise RunError(f"The loss_over_update of {head} must return a loss sum and its count.")
        return HeadOutput(*found, {})

    def _run_heads(self, layers: list[Tensor], layout: Layout, batch: Batch, spec: ForwardSpec) -> HeadOutput:
        """Each head gets the examples and sequences that it would have alone."""
        losses = torch.zeros(size(batch), len(spec.heads), 2, dtype=torch.float64, device=layout.device)
        total, outputs = torch.zeros((), device=layout.device), dict[str, object]()
        for number, head in enumerate(spec.heads):
            if rows_of(batch, head).any():
                view = HeadView(batch, head)
                loss_sum, count, own = self._run_head(view, layers, layout, spec)
                for place, value in enumerate((loss_sum, count)):
                    losses[0, number, place] = value.detach() if isinstance(value, Tensor) else value
                total = total + loss_sum * (spec.scales[number] if spec.scales else 1.0)
                outputs |= {} if spec.only_counts else spread(own, head, view.present)
        return HeadOutput(total, size(batch), outputs | {LOSSES: losses})

    def _run_head(self, view: HeadView, layers: list[Tensor], layout: Layout, spec: ForwardSpec) -> HeadOutput:
        branch, batch = self.branch(view.head), view.batch
        for method, does in (("prepare", "changes the encoder's input"), ("loss_over_update", "compares examples")):
            if getattr(type(branch.head), method) is not getattr(Head, method):
                raise ConfigError(
                    f"{view.head} cannot share a text with other heads: its head {does} in {method}. "
                    "Declare it as a task of its own, and train both in pretrain_tasks."
                )
        if (rows := view.sequences if layout.cls_only else view.tokens) is not None:
            layers = [layer.index_select(0, rows) for layer in layers]
            layout = Layout(batch["sequence_lengths"], layout.device, layout.packed, layout.cls_only)
        key = stable_key(spec.key, view.head)
        with using_keys(DropoutKeys(key, batch["position"], layout, keyed=self.encoder.options.split_invariant)):
            if spec.only_counts:
                shape = len(layout.lengths if layout.cls_only else layout.positions), self.encoder.width
                result = branch.head(Encoded(torch.zeros(shape, device=layout.device), layout), batch)
            else:
                result = branch(layers, layout, batch)
        alone = ForwardSpec(view.head, train_encoder=spec.train_encoder)
        return self._with_gradient(_checked(result, view.head, size(batch)), alone, layout.device)

    def _with_gradient(self, result: HeadOutput, spec: ForwardSpec, device: torch.device) -> HeadOutput:
        """A shard with nothing to learn from still joins the backward pass, with a gradient of zero."""
        loss = result.loss_sum
        if not torch.is_grad_enabled() or (isinstance(loss, Tensor) and loss.requires_grad):
            return result
        if trainable := self.trainable_parameters(spec):
            require_zero(loss, spec.head)
        anchor = trainable[-1].sum() if trainable else torch.zeros((), device=device, requires_grad=True)
        return result._replace(loss_sum=anchor * 0.0 + loss)

    def branch(self, head: str) -> Branch:
        branch = self.heads[module_key(head)]
        assert isinstance(branch, Branch)
        return branch

    def trainable_parameters(self, spec: ForwardSpec) -> list[nn.Parameter]:
        """The parameters that this forward pass trains."""
        shared = dict.fromkeys(self.encoder.parameters())
        own = [weight for head in spec.branches for weight in self.branch(head).parameters() if weight not in shared]
        return [parameter for parameter in (*(shared if spec.train_encoder else ()), *own) if parameter.requires_grad]

    def weights(self) -> dict[str, Tensor]:
        """The state dict that a checkpoint holds: tied tensors once, and no prefix from a strategy's wrapper."""
        tensors = self._unique_tensors().items()
        return {name: tensor for name, tensor in tensors if name.startswith("heads.") or self.encoder.stores(name)}

    def sha256(self) -> str:
        """A hash of all tensors, sorted by name: for each, a line with its name, dtype and shape, then its bytes."""
        return self._hashed(hashlib.sha256(), "").hexdigest()

    def sha256_by_head(self, heads: Iterable[str]) -> dict[str, str]:
        """For each head, the `sha256` of a model that has no other. The encoder's names sort first."""
        encoder = self._hashed(hashlib.sha256(), "encoder.")
        return {head: self._hashed(encoder.copy(), f"heads.{module_key(head)}.").hexdigest() for head in heads}

    def _hashed(self, hasher: "hashlib._Hash", prefix: str) -> "hashlib._Hash":
        for name, tensor in sorted(item for item in self._unique_tensors().items() if item[0].startswith(prefix)):
            hasher.update(f"{name} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}\n".encode())
            hasher.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        return hasher

    def _unique_tensors(self) -> dict[str, Tensor]:
        first_names: dict[Tensor, str] = {}
        for name, tensor in self.state_dict(keep_vars=True).items():
            first_names.setdefault(tensor, name)
        return {name: tensor.detach() for tensor, name in first_names.items()}

    def load_weights(
        self, saved: Mapping[str, Tensor], heads: Iterable[str], source: object, with_encoder: bool = True
    ) -> None:
        """Load the encoder and the named heads from a state dict. On any mismatch, raise before loading anything."""
        prefixes = (*["encoder."] * with_encoder, *(f"heads.{module_key(name)}." for name in heads))
        wanted = {name: tensor for name, tensor in self.weights().items() if name.startswith(prefixes)}
        advice = "Use the input_module and head settings that it was trained with."
        for name, tensor in wanted.items():
            if name not in saved:
                raise UserError(f"The checkpoint {source} lacks the tensor {name}. {advice}")
            if saved[name].shape != tensor.shape:
                shapes = f"{list(saved[name].shape)}, and this model needs {list(tensor.shape)}"
                raise UserError(f"In the checkpoint {source}, {name} has the shape {shapes}. {advice}")
        extra = [name for name in saved if name.startswith(prefixes) and name not in wanted]
        if self.encoder.options.transformers_max_layer is not None:  # the layers above it have been removed
            extra = [name for name in extra if not name.startswith("encoder.")]
        if extra:
            raise UserError(f"The checkpoint {source} holds {extra[0]}, for which this model has no place. {advice}")
        for name, tensor in wanted.items():
            tensor.copy_(saved[name])


def require_zero(loss: Tensor | float, head: str) -> None:
    """For a loss sum that has no gradient."""
    if loss != 0:
        raise RunError(
            f"The head of {head} gave a loss sum of {float(loss):g} that has no gradient. Return the tensor "
            "itself, without float(), item() or detach()."
        )


def _checked(result: HeadOutput, head: str, examples: int) -> HeadOutput:
    if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], Mapping)):
        raise RunError(f"The head of {head} must return HeadOutput(loss_sum, loss_count, outputs).")
    for name, column in result[2].items():
        if not isinstance(column, Tensor | Ragged) or getattr(column, "ndim", 1) == 0 or len(column) != examples:
            raise RunError(f"The head of {head} must give {name!r} as a tensor or Ragged with one row per example.")
    return HeadOutput(*result)
