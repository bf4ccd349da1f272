"""The shared encoder: an unmodified transformers model, run packed if a probe batch shows that its output is equal."""

import functools
import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, Ragged
from nlpmt.errors import ConfigError
from nlpmt.kernels import onednn_linear
from nlpmt.model import attention, fused_layer, last_layer, lora, stock
from nlpmt.model.backbone import Backbone
from nlpmt.model.functional_dropout import keyed_functions
from nlpmt.model.layer_stack import checkpoint_gradients, layers_of, wrap_forward
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import (
    Dropout,
    DropoutKeys,
    SharedDropout,
    key_dropout,
    rng_state,
    seeded,
    using_keys,
)

PROBE_TOLERANCE = 1e-3  # in standard deviations of the output; attention across sequences gives hundreds of times more
_SHARED_DROPOUT = ".pos_dropout"  # DeBERTa's, on its table of relative positions


class Encoder(nn.Module):
    """Token ids in; `[tokens, width]` out, once for each layer that heads read."""

    def __init__(self, backbone: Backbone, longest: int, seed: int = 0, precision: str = "fp32") -> None:
        """`longest` is the most tokens that a sequence of this run may have, and `seed` initialises LoRA adapters."""
        super().__init__()
        self.options, self.width = backbone.options, backbone.width
        self.model = _pretrained_encoder(backbone)
        self.checksum = _checksum(self.model)
        self.first_position, self.top_layer = backbone.first_position, backbone.top_layer
        pad_id = backbone.tokenizer.pad_token_id or 0
        self.pad_id = pad_id if pad_id < backbone.vocab_size else 0
        self.takes_token_types = "token_type_ids" in backbone.tokenizer.model_input_names and (
            "token_type_ids" in inspect.signature(self.model.forward).parameters
        )
        self.packed = self.keys_functions = False
        self._trained_under_lora = _embedding_names(self.model) if self.options.special_tokens else ()
        self.notes: list[str] = []

        layers = layers_of(self.model)
        if len(layers) == backbone.config.num_hidden_layers:
            del layers[self.top_layer + 1 :]  # keep one extra, so that a final LayerNorm does not touch the top layer
        if self.options.lora:
            lora.add_adapters(self.model, layers, self.options.lora, seed)
        _key_dropout_modules(self.model)
        if precision == "fp32":
            onednn_linear.speed_up(layers)
        self.eval()
        probe = _probe_batch(backbone, longest)
        self._choose_layout(probe, backbone.name)
        self.has_cls_only_path = self._enable_shortcuts(layers, probe)
        self.uses_global_rng = self._uses_global_rng(probe)
        if self.uses_global_rng:
            self.keys_functions = True
            self.uses_global_rng = self._uses_global_rng(probe)
            self.keys_functions = self.options.split_invariant and not self.uses_global_rng
        for name, weight in self.named_parameters():
            weight.requires_grad_(not backbone.frozen and self.stores(name))
        if self.options.compile:
            # The CLS-only layer depends on each batch's lengths.
            _compile(layers[:-1] if self.has_cls_only_path else layers)
        if self.options.gradient_checkpointing:
            checkpoint_gradients(layers, self.keys_functions)

    def forward(self, batch: Batch, layout: Layout) -> list[Tensor]:
        mode = self.options.transformers_output_mode
        if mode == "only":
            return [self._embedded(batch)]
        layers = self._hidden_states(batch, layout)
        if mode == "cat":
            return [torch.cat([layers[-1], self._embedded(batch)], dim=-1)]
        return layers

    def stores(self, tensor_name: str) -> bool:
        """Whether checkpoints hold this tensor. LoRA trains its adapters, and with `special_tokens` the embeddings."""
        return not self.options.lora or lora.is_adapter(tensor_name) or tensor_name.endswith(self._trained_under_lora)

    def depths(self) -> dict[nn.Parameter, int]:
        """How many layers lie above each weight. The embeddings are one below the first layer."""
        layers = layers_of(self.model)
        top = min(self.top_layer, len(layers))
        in_layers = {weight: max(0, top - n) for n, layer in enumerate(layers, 1) for weight in layer.parameters()}
        embeddings = takewhile(lambda weight: weight not in in_layers, self.parameters())
        return dict.fromkeys(embeddings, top) | in_layers

    def merged(self) -> Any:
        """The transformers model, with any LoRA adapters merged into its weights."""
        return lora.merged(self.model) if self.options.lora else self.model

    def _embedded(self, batch: Batch) -> Tensor:
        return self.model.get_input_embeddings()(batch["input_ids"].values)

    def _hidden_states(self, batch: Batch, layout: Layout) -> list[Tensor]:
        ids, types = batch["input_ids"].values, batch["token_type_ids"].values
        if layout.packed:
            positions = layout.tensor(layout.positions + self.first_position)
            inputs = {"input_ids": ids[None], "token_type_ids": types[None], "position_ids": positions[None]}
        else:
            inputs = {"input_ids": layout.pad(ids, self.pad_id), "token_type_ids": layout.pad(types)}
            inputs["attention_mask"] = layout.mask.long()
        if not self.takes_token_types:
            del inputs["token_type_ids"]
        mixed = self.options.transformers_output_mode == "mix"
        with keyed_functions(self.keys_functions and self.training):
            if mixed or self.top_layer < self.model.config.num_hidden_layers:
                states = self.model(**inputs, output_hidden_states=True).hidden_states[: self.top_layer + 1]
            else:
                states = [self.model(**inputs).last_hidden_state]
        return [state.squeeze(0) if layout.packed else layout.unpad(state) for state in states[0 if mixed else -1 :]]

    def _probe(self, batch: Batch, packed: bool, cls_only: bool = False) -> Tensor:
        layout = Layout(batch["sequence_lengths"], torch.device("cpu"), packed, cls_only)
        with torch.no_grad(), using_keys(DropoutKeys(0, batch["position"], layout)):
            return self._hidden_states(batch, layout)[-1]

    def _choose_layout(self, probe: Batch, name: str) -> None:
        """Try packed, padded, then padded with eager attention. Keep the first that matches each sequence run alone."""
        from transformers import AttentionInterface

        AttentionInterface.register(attention.NAME, _attend)
        alone = ({key: column[row : row + 1] for key, column in probe.items()} for row in range(len(probe["position"])))
        try:
            expected = torch.cat([self._probe(example, packed=False) for example in alone])
        except Exception as error:
            raise ConfigError(f"input_module: {name} cannot encode text: {type(error).__name__}: {error}") from error
        ways = [(True, attention.NAME)] * (self.options.packing != "off") + [(False, attention.NAME), (False, "eager")]
        for self.packed, implementation in ways:
            self.model.config._attn_implementation = implementation
            try:
                gap = float((self._probe(probe, self.packed) - expected).abs().max() / expected.std())
                if gap <= PROBE_TOLERANCE:
                    return
                problem = f"its output on a probe batch is off by {gap:.2g}"
            except Exception as error:
                problem = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"
            if self.packed:
                self.notes.append(f"{name} runs padded, because it cannot run packed ({problem}).")
        raise ConfigError(f"input_module: padding changes what {name} computes ({problem}). Choose another model.")

    def _enable_shortcuts(self, layers: nn.ModuleList, probe: Batch) -> bool:
        """Fuse the layers, and give the last its CLS-only forward pass. Returns whether that pass can be used."""
        model_type = self.model.config.model_type
        if not (self.packed and model_type in fused_layer.ARCHITECTURES):
            return False
        expected, lengths = self._probe(probe, packed=True), probe["input_ids"].lengths

        def try_on(modules: list[nn.Module], wrap: Callable[..., Any], cls_only: bool) -> bool:
            classes = list(map(type, modules))
            wrap_forward(modules, functools.partial(wrap, model_type))
            # A version of transformers may have other submodule names.
            with suppress(AttributeError, TypeError, RuntimeError):
                rows = expected[lengths.cumsum(0) - lengths] if cls_only else expected
                if (self._probe(probe, True, cls_only) - rows).abs().max() / expected.std() <= PROBE_TOLERANCE:
                    return True
            for module, cls in zip(modules, classes, strict=True):
                module.__class__ = cls
            return False

        if not self.options.compile:
            try_on(list(layers), fused_layer.fused, cls_only=False)
        reads_top = self.options.transformers_output_mode in ("none", "top") and self.top_layer == len(layers)
        return reads_top and try_on([layers[-1]], last_layer.with_cls_only_path, cls_only=True)

    def _uses_global_rng(self, probe: Batch) -> bool:
        """Whether a training forward pass uses torch's global RNG, which is not keyed by example."""
        with seeded(0):
            before = rng_state(torch.device("cpu"))
            self.train()._probe(probe, self.packed)
            return rng_state(torch.device("cpu")) != before


def check_adapters(backbone: Backbone) -> None:
    """Refuse a mistake in `lora` before any weights load. A model's own code waits for those, and their `revision`."""
    if backbone.options.lora and not stock.own_classes(backbone.config):
        with torch.device("meta"), suppress(ValueError):  # loading the weights explains why there is no such model
            model = stock.random_model("AutoModel", backbone.config, trust_remote_code=False)
            lora.targets(layers_of(stock.encoder_of(model)), backbone.options.lora)


def _pretrained_encoder(backbone: Backbone) -> Any:
    whole, not_loaded = backbone.load()
    model = stock.encoder_of(whole)
    unused = ("decoder.",) if stock.is_encoder_decoder(backbone.config) else ()
    computed = (name for name, module in whole.named_modules() if "Sinusoidal" in type(module).__name__)
    not_loaded -= {f"{name}.weight" for name in computed}
    if missing := sorted(name for name in not_loaded if "pooler" not in name and not name.startswith(unused)):
        own_code = stock.own_classes(backbone.config) and not backbone.options.trust_remote_code
        advice = " It comes with code of its own, which runs only with trust_remote_code = 1." if own_code else ""
        raise ConfigError(
            f"input_module: the weights of {backbone.name} lack {missing[0]} ({len(missing)} in all).{advice}"
        )
    if getattr(model, "pooler", None) is not None:
        model.pooler = None  # a head that uses it has its own copy
    model.config.use_cache = False
    return model


def _embedding_names(model: Any) -> tuple[str, ...]:
    table = model.get_input_embeddings().weight
    return tuple(name for name, weight in model.named_parameters("model") if weight is table)


def _key_dropout_modules(model: nn.Module) -> None:
    key_dropout(model, "encoder")
    for module in model.modules():
        if type(module) is Dropout and module.place.endswith(_SHARED_DROPOUT):
            module.__class__ = SharedDropout


def _checksum(model: nn.Module) -> str:
    """A CRC-32 of the parameters. Runs store it, so they are sorted: module order varies with transformers' version."""
    crc = 0
    for _, parameter in sorted(model.named_parameters()):
        crc = zlib.crc32(parameter.detach().contiguous().numpy().data, crc)
    return f"{crc:08x}"


def _probe_batch(backbone: Backbone, longest: int) -> Batch:
    """Three sequences of unequal length, one of them long enough to show a sliding window."""
    window = getattr(backbone.config, "sliding_window", None) or 0
    limit = min(longest, backbone.max_length)
    lengths = torch.tensor([9, window + 24 if window < limit else 24, 4]).clamp(max=limit)
    embedded = range(min(len(backbone.tokenizer), backbone.vocab_size))
    ordinary = torch.tensor(sorted(set(embedded) - set(backbone.tokenizer.all_special_ids)))
    ids = ordinary[torch.randint(len(ordinary), (int(lengths.sum()),), generator=torch.Generator().manual_seed(0))]
    return {
        "input_ids": Ragged(ids, lengths),
        "token_type_ids": Ragged(torch.zeros_like(ids), lengths),
        "sequence_lengths": Ragged(lengths, torch.ones_like(lengths)),
        "position": torch.arange(len(lengths)),
    }


def _attend(*arguments: Any, **options: Any) -> tuple[Tensor, None]:
    """Attention depends on each batch's lengths, so it stays outside compiled graphs."""
    attend = torch.compiler.disable(attention.attend) if torch.compiler.is_compiling() else attention.attend
    return attend(*arguments, **options)


def _compile(layers: nn.ModuleList) -> None:
    wrap_forward([module for module in layers.modules() if isinstance(module, Dropout)], torch.compiler.disable)
    wrap_forward(layers, functools.partial(torch.compile, dynamic=True))
