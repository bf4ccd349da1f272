"""Base classes of the kinds that turn each text into one vector."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

import torch
from tokenizers.normalizers import Lowercase
from torch import Tensor, nn

from nlpmt.batch import Batch, HeadOutput
from nlpmt.config.schema import run_key
from nlpmt.data import Example, Features, Tokenizer
from nlpmt.data.long_texts import leading_ids
from nlpmt.errors import ConfigError
from nlpmt.kinds.shared.pooling import Pooler
from nlpmt.kinds.shared.recipe import Recipe, read_dense, read_recipe, write_recipe
from nlpmt.model import Backbone, Encoded, Head
from nlpmt.model.model_files import ModelFiles
from nlpmt.model.stock import is_encoder_decoder
from nlpmt.tasks import Declaration, Task
from nlpmt.tasks.base import FROM_MODEL
from nlpmt.tasks.hf_export import ExportForm, NotExportable, longest_input, probe_text, probe_texts
from nlpmt.tasks.overview import Overview, Splits
from nlpmt.tasks.vectors import PREFIX_LENGTHS, VECTORS

Role = Literal["query", "document"]
_POOLING_MODES = {"first": "cls", "final": "lasttoken", "max": "max", "mean": "mean"}  # by `pool_type`
_LONGEST_PROBE = 1024


@dataclass(frozen=True)
class EmbeddingDeclaration(Declaration):
    temperature: float = run_key(0.05, "Divides the similarities in the loss.", above=0, shapes_weights=False)
    query_prefix: str | None = run_key(
        None, "Stands before each query, or each text; none is the model's own prompt.", may_be_empty=True
    )


class EmbeddingHead(Head):
    """A subclass adds its `loss_over_update`."""

    def __init__(self, task: "EmbeddingTask", backbone: Backbone) -> None:
        super().__init__()
        self.temperature, self.width, recipe = task.temperature, backbone.width, task._recipe
        self.comparable = partial(_in_form, recipe.similarity)
        self.has_decoder = is_encoder_decoder(backbone.config)
        # A recipe that is not the model's comes from a checkpoint, which holds the weights too.
        pretrained = recipe.dense and recipe.dense == read_recipe(backbone._files).dense
        self.pooler = Pooler(recipe, [read_dense(backbone._files, own) for own in recipe.dense] if pretrained else ())

    def reads_only_first_tokens(self) -> bool:
        recipe, is_plain = self.pooler.recipe, type(self).forward is EmbeddingHead.forward
        return is_plain and recipe.include_prompt and list(recipe.pooling) == ["cls"]

    def forward(self, encoded: Encoded, batch: Batch) -> HeadOutput:
        if self.reads_only_first_tokens():
            tokens = encoded.pool("first")[:, None]
            mask = tokens.new_ones(len(tokens), 1, dtype=torch.bool)
        else:
            tokens, mask = encoded.padded()
        if PREFIX_LENGTHS in batch:
            mask = mask & (torch.arange(mask.shape[1], device=mask.device) >= batch[PREFIX_LENGTHS].values[:, None])
        return HeadOutput(0.0, 0.0, {VECTORS: encoded.by_example(self.pooler(tokens, mask))})


class EmbeddingOverview(Overview):
    """Tells how the vectors are made. A subclass extends each method."""

    task: "EmbeddingTask"

    def scored_with(self) -> dict[str, Any]:
        recipe = self.task._recipe
        vectors = {
            "from_model_files": recipe.from_files,
            "pooling": list(recipe.pooling),
            "layers": [layer["type"] for layer in recipe.layers],
            "similarity": recipe.similarity,
            **{f"{role}_prefix": prefix for role, prefix in self.task._prefixes.items()},
        }
        unusual = ("include_prompt", "truncate_dim", "lower_case", "max_seq_length")
        vectors |= {key: own for key in unusual if (own := getattr(recipe, key)) != getattr(Recipe, key)}
        return {"vectors": vectors}

    def facts(self, splits: Splits) -> Iterable[str]:
        task, recipe = self.task, self.task._recipe
        pooling = f"{' and '.join(recipe.pooling)} pooling{'' if recipe.include_prompt else ' without the prefix'}"
        steps = [
            *["lower case"] * recipe.lower_case,
            pooling + " (pool_type)" * (task.options.head.pool_type != "auto"),
            *(" to ".join(str(own[key]) for key in ("type", "out_features") if key in own) for own in recipe.layers),
            *[f"the first {recipe.truncate_dim} dimensions"] * bool(recipe.truncate_dim),
        ]
        source = "by the model's" if recipe.from_files else "as the model has no"
        similarity = {"dot": "dot product"}.get(recipe.similarity, recipe.similarity)
        yield f"Vectors, {source} sentence-transformers files: {', '.join(steps)}; compared by their {similarity}."
        for role, prefix in task._prefixes.items():
            yield f"Before each {role if task._has_documents else 'text'}: {repr(prefix) if prefix else 'no prefix'}."
        if recipe.max_seq_length:
            yield f"The model's own max_seq_length is {recipe.max_seq_length}."

    def warnings(self, splits: Splits) -> Iterable[str]:
        recipe = self.task._recipe
        normalised = bool(recipe.layers) and recipe.layers[-1]["type"] == "Normalize"
        if "train" in splits and recipe.similarity == "dot" and not normalised and self.task.temperature < 0.5:
            yield (
                f"temperature = {self.task.temperature:g} suits a cosine, and this model compares by a dot product, "
                "which has no bounds. Such models are usually trained with temperature = 1."
            )

    def scoring_warnings(self, splits: Splits) -> Iterable[str]:
        own = self.task._recipe.max_seq_length or 0
        corpora = (data.corpus for data in splits.values() if data.corpus)
        for data in (*splits.values(), *corpora) if own else ():
            longest = int(data.ragged("sequence_lengths").values.max())
            if longest > own or (data.summary.truncated and longest < own):
                yield (
                    f"texts are {'read up to' if longest > own else 'cut at'} {longest} tokens, and the model's own "
                    f"max_seq_length is {own}, so long ones get other vectors than in sentence-transformers. For the "
                    f"same, set max_length = {own}."
                )
                return


class EmbeddingTask(Task):
    """`out["vectors"]` is a `Ragged` with a vector for each text of an example."""

    temperature: float
    query_prefix: str | None
    document_prefix: str | None = None  # a key of the kinds that have documents
    _overview: type[Overview] = EmbeddingOverview
    _needs_training = False
    _compares_vectors = True
    _cannot_share = "its loss compares the examples of an update with each other"

    @classmethod
    def head_keys(cls) -> Collection[str]:
        return ("pool_type",)

    @property
    def _recipe(self) -> Recipe:
        """The model's, with what the config changes in it."""
        return Recipe(**self._from_model)

    @property
    def _has_documents(self) -> bool:
        return hasattr(self.declared_with, "document_prefix")

    @property
    def _prefixes(self) -> dict[Role, str]:
        """A model's prompt for queries is meant for search, so other texts get its default prompt."""
        recipe = self._recipe
        if self._has_documents:
            return {"query": recipe.prompts["query"], "document": recipe.prompts["document"]}
        return {"query": "" if (name := recipe.default_prompt_name) is None else recipe.prompts[name]}

    def _facts_of_model(self, backbone: Backbone) -> Mapping[str, Any]:
        recipe = read_recipe(backbone._files)
        if recipe.from_files:
            limit = min(recipe.max_seq_length or backbone.max_length, backbone.max_length)
            recipe = replace(recipe, max_seq_length=limit)
        if (pool_type := self.options.head.pool_type) != "auto":
            recipe = replace(recipe, pooling=[_POOLING_MODES[pool_type]])
        recipe, width = self._adapted(recipe), backbone.width * len(recipe.pooling)
        if recipe.similarity not in ("cosine", "dot"):
            raise ConfigError(
                f"input_module: {backbone.name} has similarity_fn_name = {recipe.similarity}, and {self.name} can "
                "compare only by cosine or dot. Choose another model."
            )
        for layer in recipe.dense:
            if layer["in_features"] != width:
                raise ConfigError(
                    f"{self.name}: the module {layer['path']} of {backbone.name} reads {layer['in_features']} numbers, "
                    f"and would get {width}. Leave pool_type and transformers_output_mode at their defaults."
                )
            width = layer["out_features"]
        return _as_json(recipe)

    def _adapted(self, recipe: Recipe) -> Recipe:
        """With this task's own prefixes."""
        chosen = {"query": self.query_prefix, "document": self.document_prefix}
        prompts = {**recipe.prompts, **{role: prefix for role, prefix in chosen.items() if prefix is not None}}
        if self.query_prefix is not None and not self._has_documents:
            return replace(recipe, prompts=prompts, default_prompt_name="query" if self.query_prefix else None)
        return replace(recipe, prompts=prompts)

    def borrow_from(self, lender: Task) -> dict[str, Any]:
        found = super().borrow_from(lender)
        return found | {FROM_MODEL: _as_json(self._adapted(Recipe(**lender._from_model)))}

    def _comparable(self, vectors: Tensor) -> Tensor:
        """The vectors in the form whose dot product is the model's similarity."""
        return _in_form(self._recipe.similarity, vectors)

    def _encode_apart(self, texts: Sequence[Sequence[tuple[Role, str]]], tokenizer: Tokenizer) -> list[Features]:
        """For each example's texts: a sequence for each, with the prefix of its role. Keep their `tensors`."""
        recipe, prefixes = self._recipe, self._prefixes
        flat = [_cased(recipe, prefixes[role] + text) for own in texts for role, text in own]
        joined = map(tokenizer.fit_and_join, leading_ids(tokenizer, flat, tokenizer.max_length))
        skipped = {role: _unpooled(recipe, prefix, tokenizer.stock) for role, prefix in prefixes.items()}
        features = []
        for own in texts:
            sequences, cuts = zip(*(next(joined) for _ in own), strict=True)
            tensors = {PREFIX_LENGTHS: [skipped[role] for role, _ in own]} if any(skipped.values()) else {}
            features.append(Features(list(sequences), tensors, truncated=any(cuts)))
        return features

    def export_form(self, head: Head, tokenizer: Tokenizer) -> ExportForm:
        if not isinstance(head, EmbeddingHead):
            raise NotExportable(f"its head is a {type(head).__name__} of its own")
        limit = longest_input(tokenizer)
        texts = [own.text for own in probe_texts(tokenizer)] + [probe_text(limit)] * (limit <= _LONGEST_PROBE)
        inputs = [(role, text) for role in self._prefixes for text in texts]
        names = {role: role if self._has_documents else self._recipe.default_prompt_name for role in self._prefixes}

        def save_head(folder: Path, stock_tokenizer: Any) -> None:
            if stock_tokenizer.pad_token is None:  # the library pads its batches
                stock_tokenizer.pad_token = stock_tokenizer.convert_ids_to_tokens(tokenizer.filler)
            weights = [linear.state_dict() for linear in head.pooler.dense]
            write_recipe(folder, replace(self._recipe, max_seq_length=limit), head.width, weights)

        return ExportForm(
            "AutoModelForTextEncoding" if head.has_decoder else "AutoModel",
            None,
            [Example(text=text, meta={"prompt_name": names[role]}) for role, text in inputs],
            _embed_as_saved,
            limit,
            notes=["If loading reports that the pooler is missing, ignore that: the vectors do not use it."],
            _save_head=save_head,
            _features=self._encode_apart([[own] for own in inputs], tokenizer),
            _rows=itemgetter(VECTORS),
        )


def _in_form(similarity: str, vectors: Tensor) -> Tensor:
    return vectors if similarity == "dot" else nn.functional.normalize(vectors, dim=-1)


def _as_json(recipe: Recipe) -> dict[str, Any]:
    return json.loads(json.dumps(asdict(recipe)))


def _cased(recipe: Recipe, text: str) -> str:
    """As the library does it: `str.lower` treats a final sigma otherwise."""
    return Lowercase().normalize_str(text) if recipe.lower_case else text


def _unpooled(recipe: Recipe, prefix: str, stock_tokenizer: Any) -> int:
    """As the library counts them: the tokens of the prefix alone, less a special one at the end."""
    if recipe.include_prompt or not prefix:
        return 0
    ids = stock_tokenizer(_cased(recipe, prefix), verbose=False)["input_ids"]
    return len(ids) - any(last in stock_tokenizer.all_special_ids for last in ids[-1:])


def _embed_as_saved(model: Any, stock_tokenizer: Any, example: Example) -> Tensor:
    """A text's vector, from nothing but the folder that the model was loaded from."""
    recipe = read_recipe(files := ModelFiles(model.name_or_path))
    prompt = "" if (name := example.meta["prompt_name"]) is None else recipe.prompts[name]
    text = _cased(recipe, prompt + example.text)
    inputs = stock_tokenizer(text, truncation=True, max_length=recipe.max_seq_length, return_tensors="pt")
    tokens = model(**inputs).last_hidden_state
    mask = torch.arange(tokens.shape[1])[None] >= _unpooled(recipe, prompt, stock_tokenizer)
    return Pooler(recipe, [read_dense(files, own) for own in recipe.dense])(tokens, mask)
