"""The `Recipe` by which a model turns a text into a vector, read from and written to sentence-transformers' files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nlpmt import storage
from nlpmt.errors import ConfigError
from nlpmt.model.model_files import ModelFiles

MODULES, _SETTINGS, _TRANSFORMER = "modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
# Each mode's flag in the older form of the Pooling config, in the order in which their vectors are joined.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ON_THE_VECTOR = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    **{key: {"trust_remote_code": True} for key in ("model_args", "config_args", "tokenizer_args")},
}


@dataclass(frozen=True)
class Recipe:
    """Its values are JSON, since a checkpoint stores it. The defaults are those of a model without such files."""

    from_files: bool = False
    pooling: Sequence[str] = ("mean",)
    include_prompt: bool = True
    layers: Sequence[Mapping[str, Any]] = ()  # after pooling: each has a `type`, and a Dense one its config and `path`
    truncate_dim: int | None = None
    similarity: str = "cosine"
    prompts: Mapping[str, str] = field(default_factory=lambda: {"query": "", "document": ""})
    default_prompt_name: str | None = None
    lower_case: bool = False
    max_seq_length: int | None = None

    @property
    def dense(self) -> list[Mapping[str, Any]]:
        return [layer for layer in self.layers if layer["type"] == "Dense"]


def read_recipe(files: ModelFiles) -> Recipe:
    """Whatever would change the vectors, and is not followed here, is refused by name."""
    if not files.find(MODULES):
        return Recipe()
    try:
        return _RecipeReader(files).recipe()
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"input_module: {MODULES} of {files.name}, or a config that goes with it, is not as sentence-transformers "
            f"writes it ({type(error).__name__}: {error}). Save the model again."
        ) from error


class _RecipeReader:
    def __init__(self, files: ModelFiles) -> None:
        self.files = files

    def recipe(self) -> Recipe:
        settings = self._json(_SETTINGS, required=False)
        if (purpose := settings.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
            self._refuse(_SETTINGS, f"model_type = {purpose}")
        modules = [(self._type(module), module["path"]) for module in self._json(MODULES)]
        types = [name for name, _ in modules]
        if types[:2] != ["Transformer", "Pooling"] or {"Transformer", "Pooling"}.intersection(types[2:]):
            self._refuse(MODULES, f"the order {', '.join(types)}")
        if PurePosixPath(modules[0][1]).parts:
            self._refuse(MODULES, f"a Transformer in the folder {modules[0][1]}")
        transformer = self._json(_TRANSFORMER, required=False)
        self._check_rest(_TRANSFORMER, transformer, ("max_seq_length", "do_lower_case", "unpad_inputs", "backend"))
        pooling = self._json(pooling_file := f"{modules[1][1]}/config.json")
        return Recipe(
            from_files=True,
            pooling=self._modes(pooling_file, pooling),
            include_prompt=bool(pooling.get("include_prompt", True)),
            layers=[self._dense(path) if name == "Dense" else {"type": name} for name, path in modules[2:]],
            truncate_dim=int(settings.get("truncate_dim") or 0) or None,
            similarity=settings.get("similarity_fn_name") or "cosine",
            prompts=_with_both_roles(settings.get("prompts") or {}, settings.get("default_prompt_name")),
            default_prompt_name=settings.get("default_prompt_name"),
            lower_case=bool(transformer.get("do_lower_case")),
            max_seq_length=int(transformer.get("max_seq_length") or 0) or None,
        )

    def _type(self, module: Mapping[str, Any]) -> str:
        """The library has moved its classes between packages, and kept their names."""
        package, name = module["type"].partition(".")[0], module["type"].rpartition(".")[2]
        if package != "sentence_transformers" or name not in ("Transformer", "Pooling", "Dense", "Normalize"):
            self._refuse(MODULES, f"the module {module['type']}")
        if (path := PurePosixPath(module["path"])).is_absolute() or ".." in path.parts:
            self._refuse(MODULES, f"the path {path}, outside the model's folder")
        return name

    def _modes(self, file: str, config: Mapping[str, Any]) -> list[str]:
        known = ("pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension")
        self._check_rest(file, config, (*known, *_POOLING_FLAGS.values()))
        modes = config.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if config.get(flag)]
        modes = [modes] if isinstance(modes, str) else list(modes) or ["mean"]
        for mode in (mode for mode in modes if mode not in _POOLING_FLAGS):
            self._refuse(file, f"pooling_mode = {mode}")
        return modes

    def _dense(self, path: str) -> dict[str, Any]:
        config = self._json(file := f"{path}/config.json")
        self._check_rest(file, config, ("in_features", "out_features", "bias", "activation_function"), _ON_THE_VECTOR)
        function = config.get("activation_function", "torch.nn.Tanh")
        if not function.startswith("torch.nn.") or (activation := function.rpartition(".")[2]) not in ACTIVATIONS:
            self._refuse(file, f"activation_function = {function}")
        sizes = {key: int(config[key]) for key in ("in_features", "out_features")}
        return {"type": "Dense", "path": path, **sizes, "bias": config.get("bias", True), "activation": activation}

    def _check_rest(
        self, file: str, config: Mapping[str, Any], read: Sequence[str], usual: Mapping[str, Any] = _PLAIN_TRANSFORMER
    ) -> None:
        for key, value in config.items():
            if value and key not in read and value != usual.get(key):
                self._refuse(file, f"{key} = {json.dumps(value)}")

    def _json(self, name: str, required: bool = True) -> Any:
        if not (path := self.files.find(name)):
            if required:
                raise ConfigError(f"input_module: {self.files.name} lacks {name}, to which its {MODULES} points.")
            return {}
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise ConfigError(f"input_module: cannot read {name} of {self.files.name}: {error}.") from error

    def _refuse(self, file: str, what: str) -> NoReturn:
        raise ConfigError(
            f"input_module: {file} of {self.files.name} has {what}, which nlpmt cannot follow, so the vectors would "
            f"not be the model's own. Choose another model, or for its encoder alone a copy without {MODULES}."
        )


def _with_both_roles(named: Mapping[str, str | None], default_name: str | None) -> dict[str, str]:
    """A role for which the model names no prompt gets the default one."""
    prompts = {name: "" + (text or "") for name, text in named.items()}
    default = "" if default_name is None else prompts[default_name]
    for_documents = [prompts[name] for name in ("document", "passage", "corpus") if name in prompts] or [default]
    return {"query": default, **prompts, "document": next(filter(None, for_documents), "")}


def read_dense(files: ModelFiles, layer: Mapping[str, Any]) -> dict[str, Tensor]:
    """The state dict of a Dense module's `nn.Linear`."""
    name = f"{layer['path']}/model.safetensors"
    if not (path := files.find(name) or files.find(f"{layer['path']}/pytorch_model.bin")):
        raise ConfigError(f"input_module: {files.name} lacks {name}, the weights of its Dense module.")
    try:
        saved = load_file(path) if path.suffix != ".bin" else torch.load(path, "cpu", weights_only=True)
        found = {key.removeprefix("linear."): tensor.float() for key, tensor in saved.items()}
    except Exception as error:  # each format has its own
        raise ConfigError(f"input_module: cannot read {path}: {str(error).partition(chr(10))[0]}") from error
    outputs = layer["out_features"]
    shapes = {"weight": (outputs, layer["in_features"])} | ({"bias": (outputs,)} if layer["bias"] else {})
    if {key: tuple(tensor.shape) for key, tensor in found.items()} != shapes:
        raise ConfigError(f"input_module: {path} does not hold the tensors that the config.json beside it describes.")
    return found


def write_recipe(folder: Path, recipe: Recipe, width: int, weights: Sequence[Mapping[str, Tensor]]) -> None:
    """In the older form of the files, which every release of the library reads. `weights` are the Dense layers'."""
    types = ["Transformer", "Pooling", *(layer["type"] for layer in recipe.layers)]
    paths = ["", *(f"{number}_{name}" for number, name in enumerate(types) if number)]
    modules = [
        {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{name}"}
        for number, (name, path) in enumerate(zip(types, paths, strict=True))
    ]
    settings = {"prompts": recipe.prompts, "default_prompt_name": recipe.default_prompt_name}
    files: dict[str, object] = {
        MODULES: modules,
        _SETTINGS: settings | {"similarity_fn_name": recipe.similarity, "truncate_dim": recipe.truncate_dim},
        _TRANSFORMER: {"max_seq_length": recipe.max_seq_length, "do_lower_case": recipe.lower_case},
        f"{paths[1]}/config.json": {"word_embedding_dimension": width, **_pooling_config(recipe)},
    }
    for path in paths[1:]:
        (folder / path).mkdir()
    dense_paths = [path for path in paths if path.endswith("Dense")]
    for path, layer, state in zip(dense_paths, recipe.dense, weights, strict=True):
        function = f"{getattr(torch.nn, layer['activation']).__module__}.{layer['activation']}"
        sizes = {key: layer[key] for key in ("in_features", "out_features", "bias")}
        files[f"{path}/config.json"] = sizes | {"activation_function": function}
        save_file({f"linear.{key}": tensor for key, tensor in state.items()}, folder / path / "model.safetensors")
    for name, content in files.items():
        storage.write_json(folder / name, content)


def _pooling_config(recipe: Recipe) -> dict[str, Any]:
    """Only the present form can join the modes in another order."""
    config: dict[str, Any] = {"include_prompt": recipe.include_prompt}
    if list(recipe.pooling) != [mode for mode in _POOLING_FLAGS if mode in recipe.pooling]:
        return config | {"pooling_mode": list(recipe.pooling)}
    return config | {flag: mode in recipe.pooling for mode, flag in _POOLING_FLAGS.items()}
