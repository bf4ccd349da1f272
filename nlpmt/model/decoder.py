"""The decoder and the output layer of an encoder-decoder model, on vectors from the shared encoder."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.batch import Ragged, positions_within
from nlpmt.console import log
from nlpmt.errors import ConfigError
from nlpmt.kernels import onednn_linear
from nlpmt.model import lora, stock
from nlpmt.model.backbone import Backbone
from nlpmt.model.functional_dropout import keyed_functions
from nlpmt.model.head import Encoded
from nlpmt.model.layer_stack import checkpoint_gradients, layers_of
from nlpmt.model.layout import Layout
from nlpmt.model.randomness import DropoutKeys, current_keys, rng_state, seeded, using_keys

AUTO_CLASS = "AutoModelForSeq2SeqLM"
# Targets of like length run as one padded group. These two set the groups, and so a run's bits.
MOST_PADDING = {"cpu": 96, "cuda": 2048}  # tokens in a group; about what one more group costs
MOST_TOKENS = {"cpu": 4096, "cuda": 32768}  # of sources and targets, with their padding


class _AbsentEncoder(nn.Module):
    main_input_name = "input_ids"  # all that `generate` asks of an encoder whose outputs it is given


class Decoder(nn.Module):
    """`model` is the stock model without its encoder. `tied` names its weights that are the encoder's embeddings."""

    def __init__(self, backbone: Backbone, generation: Mapping[str, Any]) -> None:
        """`generation` takes the place of the model's own generation config."""
        from transformers import GenerationConfig

        super().__init__()
        options = backbone.options
        self.name, self.config, self.has_adapters = backbone.name, backbone.config, bool(options.lora)
        self.keyed = options.split_invariant
        self.model, missing = backbone.load(AUTO_CLASS)
        if missing:
            raise ConfigError(
                f"input_module: the weights of {self.name} lack {min(missing)} ({len(missing)} in all), so it cannot "
                "generate. Choose a model that was saved with its decoder."
            )
        self.model.generation_config = GenerationConfig(**generation)
        self.start_id: int = generation["decoder_start_token_id"]
        self.scale = 1.0
        self._match_stock_logits(backbone)

        layers = layers_of(self.model.get_decoder())
        if options.lora:
            lora.add_adapters(self.model, layers, options.lora, seed=int(torch.randint(1 << 62, ())))
            # New tokens must be learnt in every table that has a row for them.
            tables = (self.model.get_decoder().get_input_embeddings(), self.model.lm_head)
            growing = {own.weight for own in tables if options.special_tokens}
            for name, weight in self.named_parameters():
                weight.requires_grad_(lora.is_adapter(name) or weight in growing)
        onednn_linear.speed_up(layers)
        if options.gradient_checkpointing:
            checkpoint_gradients(layers, self.keyed)
        self._take_encoder_out()
        self.train()
        if self.keyed and self._uses_global_rng(backbone.width):
            log.warning(
                "The decoder of %s draws random numbers that cannot be keyed by example, so its training depends on "
                "the number of devices and on accumulation.",
                self.name,
            )

    def _take_encoder_out(self) -> None:
        encoder = self.model.get_encoder()
        table = encoder.get_input_embeddings().weight
        self.encoder_name = next(name for name, module in self.model.named_modules() if module is encoder)
        self.model.set_submodule(self.encoder_name, _AbsentEncoder())
        self.tied = [name for name, weight in self.model.named_parameters(remove_duplicate=False) if weight is table]
        self.model.__class__ = _replicable(type(self.model))

    @torch.no_grad()
    def _uses_global_rng(self, width: int) -> bool:
        cpu, lengths, ones = torch.device("cpu"), torch.tensor([3, 2]), torch.ones(2, dtype=torch.int64)
        layout = Layout(Ragged(lengths, ones), cpu, packed=False)
        with seeded(0), using_keys(DropoutKeys(0, torch.arange(2), layout)):
            before = rng_state(cpu)
            self(Encoded(torch.ones(5, width), layout), Ragged(torch.full((5,), self.start_id), lengths), ones.numpy())
            return rng_state(cpu) != before

    @torch.no_grad()
    def _match_stock_logits(self, backbone: Backbone) -> None:
        """T5 scales its last hidden states, and its successors do not. Only the model's own logits tell for sure."""
        try:
            ids = torch.tensor([backbone.tokenizer(text_target="a b c")["input_ids"]])
            expected = self.model(input_ids=ids, labels=ids)
            hidden = self._decode(ids, expected.encoder_last_hidden_state, torch.ones_like(ids))
            self.generate(expected.encoder_last_hidden_state, torch.ones_like(ids), beams=1, max_new_tokens=2)
            for self.scale in (1.0, hidden.shape[-1] ** -0.5):
                if (self.logits(hidden) - expected.logits).abs().max() <= 1e-3 * expected.logits.std():
                    return
            problem = "its logits differ on a probe"
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        raise ConfigError(
            f"input_module: the decoder of {self.name} cannot be run apart from its encoder ({problem}). Choose "
            "another model, such as T5 or BART."
        )

    def tie(self, word_embeddings: nn.Module) -> None:
        _tie(self.model, self.tied, word_embeddings)

    def forward(self, encoded: Encoded, targets: Ragged, counts: np.ndarray) -> Tensor:
        """`[tokens, width]`: the hidden state that predicts each token. `counts` gives each example's targets."""
        keys, (sources, mask) = current_keys(), encoded.padded()
        assert keys is not None, "a head runs inside using_keys"
        examples, numbers = np.repeat(np.arange(len(counts)), counts), positions_within(counts)
        lengths, source_lengths = targets.lengths.numpy(), encoded.layout.lengths[examples]
        states, groups = [], list(like_lengths(lengths, source_lengths, sources.device.type))
        for rows in groups:
            own, longest = targets.take(rows), int(source_lengths[rows].max())
            layout = Layout(Ragged(own.lengths, torch.ones_like(own.lengths)), sources.device, packed=False)
            seen = (whole[:, :longest].index_select(0, layout.tensor(examples[rows])) for whole in (sources, mask))
            own_keys = keys.of_others("decoder", examples[rows], numbers[rows], layout)
            with using_keys(own_keys), keyed_functions(self.keyed and self.training):
                states.append(layout.unpad(self._decode(layout.pad(own.values, self.start_id), *seen)))
        order = np.concatenate(groups)
        return Ragged(torch.cat(states), torch.from_numpy(lengths[order])).take(np.argsort(order)).values

    def _decode(self, targets: Tensor, sources: Tensor, mask: Tensor) -> Tensor:
        """Attention is causal, so the padding after a target needs no mask."""
        shifted = nn.functional.pad(targets[:, :-1], (1, 0), value=self.start_id)
        inputs = {"input_ids": shifted, "encoder_hidden_states": sources, "encoder_attention_mask": mask.long()}
        return self.model.get_decoder()(**inputs, use_cache=False)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        logits = self.model.lm_head(hidden * self.scale)
        bias = getattr(self.model, "final_logits_bias", None)
        return logits if bias is None else logits + bias

    def generate(self, sources: Tensor, mask: Tensor, beams: int, max_new_tokens: int) -> Tensor:
        """`[rows, longest]`: the new tokens, with padding after the end of a text."""
        from transformers.modeling_outputs import BaseModelOutput

        found = self.model.generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=sources),
            attention_mask=mask.long(),
            num_beams=beams,
            max_new_tokens=max_new_tokens,
            synced_gpus=False,
        )
        return found[:, 1:]

    def with_encoder(self, encoder: Any) -> Any:
        """A whole stock model, with any adapters merged. It is for saving, and shares its tensors with the two."""
        own = lora.merged(self.model) if self.has_adapters else self.model
        with torch.device("meta"):
            whole = stock.random_model(AUTO_CLASS, self.config, trust_remote_code=False)
        whole.load_state_dict(own.state_dict() | encoder.state_dict(prefix=f"{self.encoder_name}."), assign=True)
        # A checkpoint may have untied an output layer that the config ties.
        tied = [name for name in self.tied if self.model.get_parameter(name) is self.model.get_parameter(self.tied[0])]
        _tie(whole, tied, whole.get_encoder().get_input_embeddings())
        whole._keys_to_ignore_on_save = None  # Marian's sinusoidal positions, which the encoder trains
        whole.generation_config = copy.deepcopy(self.model.generation_config)
        return whole


def like_lengths(targets: np.ndarray, sources: np.ndarray, device_type: str) -> Iterator[np.ndarray]:
    """Groups of row numbers, the longest targets first."""
    order, first, padding, widest = np.argsort(-targets, kind="stable"), 0, 0, 0
    for at, row in enumerate(order):
        longest = targets[order[first]]
        padding, widest = padding + longest - targets[row], max(widest, sources[row])
        tokens = (at + 1 - first) * (longest + widest)
        if at > first and (padding > MOST_PADDING[device_type] or tokens > MOST_TOKENS[device_type]):
            yield order[first:at]
            first, padding, widest = at, 0, sources[row]
    yield order[first:]


def _tie(model: nn.Module, names: list[str], embeddings: nn.Module) -> None:
    for name in names:
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, embeddings.weight)


def _replicable(cls: type) -> type:
    """transformers asks a model's first parameter for these two, and a DataParallel replica on a GPU lists none."""

    def of_weights(name: str) -> property:
        return property(lambda model: getattr(model.lm_head.weight, name))

    return type(cls.__name__, (cls,), {"__module__": cls.__module__} | {n: of_weights(n) for n in ("device", "dtype")})
