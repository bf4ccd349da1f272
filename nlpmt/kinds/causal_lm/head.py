"""A decoder's own output layer as a head, and the checks that a model can predict the next token."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput, Ragged
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared.lm_layers import lacks_weights, layers_above_base, tied_layer
from nlpmt.kinds.shared.token_loss import nll_by_example, token_nll
from nlpmt.model import Backbone, Encoded, Head, stock

_ADVICE = "Set input_module to a decoder, such as GPT-2, Llama or Qwen."
_CAP_KEYS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
_PROBE_LOGITS = 100.0  # large enough to show any cap
_TOLERANCE = 1e-4


class OutputLayer(nn.Module):
    """`layers`, and then what some models do to their logits: Cohere and Granite scale them, and Gemma 2 caps them."""

    def __init__(self, layers: nn.Module, config: Any) -> None:
        super().__init__()
        self.layers = layers
        self.scale: float = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self.cap: float | None = next(filter(None, (getattr(config, key, None) for key in _CAP_KEYS)), None)

    def forward(self, hidden: Tensor) -> Tensor:
        logits = self.layers(hidden).float()
        logits = logits if self.scale == 1 else logits * self.scale
        return (logits / self.cap).tanh() * self.cap if self.cap else logits


class CausalLMHead(Head):
    """The layer `tied` of `output.layers` shares the word embeddings."""

    def __init__(self, output: OutputLayer, tied: str | None) -> None:
        super().__init__()
        self.output, self.tied = output, tied

    def tie(self, word_embeddings: nn.Module) -> None:
        if self.tied is not None:
            self.output.layers.get_submodule(self.tied).weight = word_embeddings.weight

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        layout, scored = encoded.layout, batch["scored"].values.cpu().numpy()
        lasts = layout.tensor(layout.starts + layout.lengths - 1)
        targets = batch["input_ids"].values.roll(-1).index_copy(0, lasts, batch["following"].values)
        places = layout.tensor(np.flatnonzero(layout.positions >= np.repeat(layout.lengths - scored, layout.lengths)))
        nll = token_nll(encoded.tokens.index_select(0, places), self.output, targets[places])
        counts = torch.from_numpy(np.add.reduceat(scored, layout.first_sequences))
        return HeadOutput(nll.sum(), len(nll), nll_by_example(Ragged(nll, counts)))


def check_decoder(task: str, backbone: Backbone) -> None:
    """What the config shows. `pretrained_head` then tries the model itself."""
    options = backbone.options
    if problem := _why_no_decoder(backbone):
        raise _refusal(task, backbone, problem)
    if backbone.top_layer < backbone.config.num_hidden_layers:
        raise ConfigError(
            f"{task}: the output layer of {backbone.name} reads its last layer, which transformers_max_layer = "
            f"{backbone.top_layer} leaves out. Remove that key."
        )
    if options.transformers_output_mode not in ("none", "top"):
        raise ConfigError(
            f"{task}: the output layer of {backbone.name} reads its last layer alone, so transformers_output_mode "
            f"cannot be {options.transformers_output_mode}. Remove that key."
        )


def _why_no_decoder(backbone: Backbone) -> str | None:
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    config = backbone.config
    if stock.is_encoder_decoder(config):
        return "has an encoder and a decoder"
    if backbone._is_composite:
        return "is more than a language model"
    if (
        (
            type(config) in MODEL_FOR_MASKED_LM_MAPPING
            and not getattr(config, "is_decoder", getattr(config, "causal", 0))
        )
        or getattr(config, "use_bidirectional_attention", None) in (True, "all")
        or getattr(config, "is_causal", None) is False
        or getattr(config, "attn_type", None) == "bi"
    ):
        return "attends in both directions, and so sees the token that it is to predict"
    own_code = backbone.options.trust_remote_code and "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    return None if own_code or type(config) in MODEL_FOR_CAUSAL_LM_MAPPING else "has no AutoModelForCausalLM"


def pretrained_head(task: str, backbone: Backbone) -> CausalLMHead:
    """On a frozen model the head trains a copy of the output layer. Under LoRA that layer goes as the embeddings do."""
    model, missing = backbone.load("AutoModelForCausalLM")
    output = OutputLayer(layers_above_base(model), backbone.config)
    if lacks_weights(output.layers, missing):
        raise _refusal(task, backbone, "was saved without its output layer")
    if problem := _probe(model, output):
        raise _refusal(task, backbone, problem)
    options = backbone.options
    output.requires_grad_(backbone.frozen or not options.lora or bool(options.special_tokens))
    return CausalLMHead(output, None if backbone.frozen else tied_layer(output.layers, model))


@torch.no_grad()
def _probe(model: Any, output: OutputLayer) -> str | None:
    """Two texts that differ in their last token. Their logits are then made large, since a cap spares small ones."""

    def same(found: Tensor, expected: Tensor) -> bool:
        return bool((found - expected).abs().max() <= _TOLERANCE * expected.abs().max())

    def enlarged(module: nn.Module, inputs: object, logits: Tensor) -> Tensor:
        return logits * (_PROBE_LOGITS / logits.abs().max())

    first, second = (torch.tensor([[5, 6, last]]) for last in (7, 8))
    try:
        logits, hidden = model(first, use_cache=False).logits, model.base_model(first, use_cache=False)[0]
        if not same(model(second, use_cache=False).logits[:, :-1], logits[:, :-1]):
            return "sees the token that it is to predict"
        with model.get_output_embeddings().register_forward_hook(enlarged):
            agree_if_large = same(output(hidden), model(first, use_cache=False).logits)
        if agree_if_large and same(output(hidden), logits):
            return None
    except (AttributeError, TypeError, RuntimeError) as error:
        return f"has an output layer that cannot be run apart from it ({type(error).__name__}: {error})"
    return "makes its logits in a way that nlpmt cannot repeat"


def _refusal(task: str, backbone: Backbone, problem: str) -> ConfigError:
    return ConfigError(f"{task} is a causal_lm task, but {backbone.name} {problem}. {_ADVICE}")
