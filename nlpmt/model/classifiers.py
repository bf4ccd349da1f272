"""Layers that turn token vectors into scores: transformers' own for each architecture, and jiant's three."""

import copy
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, TypeVar

from torch import Tensor, nn

from nlpmt.config import HeadOptions
from nlpmt.model.backbone import Backbone
from nlpmt.model.head import Encoded, Head, module_key
from nlpmt.promises import expire

SEQUENCE_KEYS = ("dropout", "classifier", "pool_type", "d_proj")
"""The config keys that a `SequenceScorer` reads. `classifier` brings those of jiant's layers with it."""

_FAMILIES = {"xlm-roberta": "roberta", "camembert": "roberta", "mpnet": "roberta", "deberta-v2": "deberta"}

B = TypeVar("B", bound=Backbone)


class SequenceScorer(nn.Module):
    """`outputs` scores for each sequence."""

    def __init__(self, backbone: Backbone, options: HeadOptions, outputs: int) -> None:
        super().__init__()
        self.pool_type: str = options.pool_type
        if self.pool_type == "auto":
            by_mean = options.classifier == "auto" and getattr(backbone.config, "classifier_pooling", None) == "mean"
            self.pool_type = "mean" if by_mean else backbone.pool_type
        if options.classifier == "auto":
            self.per_token: nn.Module = nn.Identity()
            self.layers = _stock_sequence_layers(backbone, options.dropout, outputs)
        else:
            width = options.d_proj if backbone.frozen else backbone.width
            projection = nn.Linear(backbone.width, width) if backbone.frozen else nn.Identity()
            self.per_token = nn.Sequential(nn.Dropout(options.dropout), projection)
            self.layers = jiant_layers(options, width, outputs)

    def forward(self, encoded: Encoded) -> Tensor:
        if self.pool_type == "first":  # the same result, for less work
            return self.layers(self.per_token(encoded.pool("first"))).float()
        return self.layers(encoded.like(self.per_token(encoded.tokens)).pool(self.pool_type)).float()


class ScorerHead(Head):
    """A head over a `scorer`, which gives scores for each sequence or each token."""

    reads_only_scorer = False
    """`forward` reads no token vectors itself. A subclass with its own `forward` must promise that again."""

    def __init__(self, scorer: nn.Module, loss: Any = None) -> None:
        super().__init__()
        self.scorer, self.loss = scorer, loss

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        expire(cls, "reads_only_scorer", ["forward"])

    def reads_only_first_tokens(self) -> bool:
        return self.reads_only_scorer and type(self.scorer) is SequenceScorer and self.scorer.pool_type == "first"


def token_scorer(backbone: Backbone, options: HeadOptions, outputs: int) -> nn.Sequential:
    """`outputs` scores for each token: linear, after ModernBERT's own transform where it has one."""
    stock = options.classifier == "auto" and _family(backbone) == "modernbert"
    before = {"transform": _modernbert_transform(backbone)} if stock else {}
    return _chain(**before, dropout=nn.Dropout(options.dropout), output=linear(backbone, outputs))


def jiant_layers(options: HeadOptions, width: int, outputs: int) -> nn.Sequential:
    """`log_reg` (also for `auto`), `mlp` or `fancy_mlp`."""
    layers = nn.Sequential()
    for _ in range({"mlp": 1, "fancy_mlp": 2}.get(options.classifier, 0)):
        hidden, rate = options.classifier_hid_dim, options.classifier_dropout
        layers.extend([nn.Linear(width, hidden), nn.Tanh(), nn.LayerNorm(hidden), nn.Dropout(rate)])
        width = hidden
    return layers.append(nn.Linear(width, outputs))


def linear(backbone: Backbone, outputs: int, bias: bool = True) -> nn.Linear:
    """A layer over the encoder's vectors, initialised as transformers does."""
    layer = nn.Linear(backbone.width, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=getattr(backbone.config, "initializer_range", 0.02))
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def for_stored_head(backbone: B, head: str, tensor_names: Iterable[str]) -> B:
    """The backbone that builds a head as a checkpoint has it. Early ones hold DeBERTa heads without the pooler."""
    prefix = f"heads.{module_key(head)}."
    pooled = any(name.startswith(prefix) and ".context_pooler." in name for name in tensor_names)
    if _family(backbone) == "deberta" and not pooled:
        backbone = copy.copy(backbone)
        backbone.linear_head = True
    return backbone


def _family(backbone: Backbone) -> str | None:
    """The architecture whose stock head applies; none does to the word embeddings."""
    if backbone.options.transformers_output_mode in ("only", "cat") or backbone.linear_head:
        return None
    return _FAMILIES.get(backbone.config.model_type, backbone.config.model_type)


def _stock_sequence_layers(backbone: Backbone, rate: float, outputs: int) -> nn.Sequential:
    family = _family(backbone)
    before: dict[str, nn.Module] = {}
    if family in ("bert", "albert"):
        before = {"dense": _pooler(backbone), "activation": nn.Tanh()}
    elif family == "distilbert":
        before = {"dense": linear(backbone, backbone.width), "activation": nn.ReLU()}
    elif family in ("roberta", "electra"):
        before = {"input_dropout": nn.Dropout(rate), "dense": linear(backbone, backbone.width)}
        before["activation"] = nn.Tanh() if family == "roberta" else nn.GELU()
    elif family == "deberta":
        before = _deberta_pooler(backbone)
    elif family == "modernbert":
        before = {"transform": _modernbert_transform(backbone)}
    return _chain(**before, dropout=nn.Dropout(rate), output=linear(backbone, outputs, bias=family != "gpt2"))


def _pooler(backbone: Backbone) -> nn.Linear:
    pooler = backbone.pretrained_part("AutoModel", "pooler")
    return getattr(pooler, "dense", pooler) or linear(backbone, backbone.width)


def _deberta_pooler(backbone: Backbone) -> dict[str, nn.Module]:
    from transformers.activations import ACT2FN

    pretrained = backbone.pretrained_part("AutoModelForSequenceClassification", "pooler")
    return {
        "input_dropout": nn.Dropout(backbone.config.pooler_dropout),
        "context_pooler": pretrained.dense if pretrained else linear(backbone, backbone.width),
        "activation": ACT2FN[backbone.config.pooler_hidden_act],
    }


def _modernbert_transform(backbone: Backbone) -> nn.Module:
    from transformers.models.modernbert.modeling_modernbert import ModernBertPredictionHead

    pretrained = backbone.pretrained_part("AutoModelForSequenceClassification", "head")
    return pretrained or ModernBertPredictionHead(backbone.config)


def _chain(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
