"""Sorts a config's entries into global keys, task blocks and ignored keys, and refuses the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from types import NoneType
from typing import Any

from nlpmt.config import keys
from nlpmt.config.declarations import declared_blocks
from nlpmt.config.heads import OF_THE_PASS, declared_at, split_heads
from nlpmt.config.hocon.nodes import Block, KeyPath, Node, Origin, Text, is_none, is_null, show
from nlpmt.config.layers import Layers, jiant_defaults
from nlpmt.config.names import TaskNames
from nlpmt.config.schema import heads_by_task
from nlpmt.config.values import SWITCHES, alternatives, convert
from nlpmt.errors import ConfigError, suggest

LEGACY_INPUT_MODULES = frozenset({"scratch", "glove", "fasttext", "elmo", "elmo-chars-only"})


@dataclass
class Scope:
    """The keys set at the top level or in one task's block."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    ignored: dict[str, Node] = field(default_factory=dict)

    def read(self, key: keys.Key, node: Node, label: str) -> None:
        """Take a value, unless a later one has come under another spelling. Null restores the default."""
        if key.name in self.origins and self.origins[key.name].order > node.origin.order:
            return
        self.origins[key.name] = node.origin
        if is_null(node) and NoneType not in alternatives(key.type) and key.name != "write_preds":
            self.values.pop(key.name, None)
        else:
            self.values[key.name] = convert(node, key, label)

    def error(self, key: str, message: str) -> ConfigError:
        """An error that names the place where the key was set, if it was."""
        return self.origins[key].error(message) if key in self.origins else ConfigError(message)


@dataclass
class Settings:
    top: Scope = field(default_factory=Scope)
    blocks: dict[str, Scope] = field(default_factory=dict)

    def block(self, task: str) -> Scope:
        return self.blocks.get(task, Scope())


def read_settings(layers: Layers, names: TaskNames) -> Settings:
    settings, heads = Settings(), heads_by_task(layers.declarations)
    for name, node in layers.root.entries.items():
        key = keys.GLOBAL.get(keys.ALIASES.get(name, name))
        task = names.find(name)
        if name in ("tasks", "plugins", "sweep"):
            continue
        if key:
            if name == "input_module":
                _check_input_module(node)
            settings.top.read(key, node, name)
        elif name in heads and isinstance(node, Block):
            _read_with_heads(settings, name, node, heads[name], layers)
        elif task and isinstance(node, Block):
            _read_block(settings.blocks.setdefault(task, Scope()), node, (name,), layers)
        elif name in jiant_defaults() and not (task and isinstance(jiant_defaults()[name], Block)):
            if (name,) not in layers.referenced:
                settings.top.ignored[name] = node
        elif (name,) not in layers.referenced and not (task and is_null(node)):
            raise node.origin.error(_unknown(name, node, names))
    for name, block in declared_blocks(layers.root).items():
        if name in names.groups and name not in heads:
            raise block.origin.error(f"{name} is a group of tasks. Give the declared task another name.")
        beside, of_heads = split_heads(name, block)
        _read_declared(settings, name, beside, ("tasks", name), layers)
        for head, own in of_heads.items():
            _read_declared(settings, f"{name}.{head}", own, ("tasks", name, "heads", head), layers)
        if of_heads:
            _pass_on(settings, name, heads[name])
    _check_legacy_models(layers.root)
    _lift_max_length(settings)
    return settings


def check_global_keys(layers: Layers) -> None:
    """The part of `read_settings` that needs no task: the global values, and names that are plainly mistyped."""
    for name, node in layers.root.entries.items():
        if key := keys.GLOBAL.get(keys.ALIASES.get(name, name)):
            Scope().read(key, node, name)
        elif not (isinstance(node, Block) or is_null(node) or name in jiant_defaults() or (name,) in layers.referenced):
            may_name_task = name.partition("_")[2] in keys.GLOBAL
            if name in keys.RENAMED or (not may_name_task and get_close_matches(name, keys.GLOBAL, cutoff=0.8)):
                raise node.origin.error(_unknown(name, node, TaskNames(frozenset())))


def _read_with_heads(settings: Settings, task: str, block: Block, heads: Sequence[str], layers: Layers) -> None:
    """`tickets.intent.dropout = 0` is a block within that of `tickets`."""
    rest = {}
    for name, node in block.entries.items():
        if f"{task}.{name}" in heads and isinstance(node, Block):
            _read_block(settings.blocks.setdefault(f"{task}.{name}", Scope()), node, (task, name), layers)
        elif isinstance(node, Block) and name not in keys.PER_TASK and (task, name) not in layers.referenced:
            known = [head.rpartition(".")[2] for head in heads]
            advice = f"Write tasks.{task}.heads." if name == "heads" else suggest(name, known)
            raise node.origin.error(f"{task} has no head {name!r}. {advice}")
        else:
            rest[name] = node
    _read_block(settings.blocks.setdefault(task, Scope()), Block(rest, block.origin), (task,), layers)


def _read_declared(settings: Settings, task: str, block: Block, path: KeyPath, layers: Layers) -> None:
    own = {key: node for key, node in block.entries.items() if not keys.kinds_with(key)}
    _read_block(settings.blocks.setdefault(task, Scope()), Block(own, block.origin), path, layers)


def _pass_on(settings: Settings, task: str, heads: Sequence[str]) -> None:
    """Give a declaration's keys to its heads. A head's own value wins, and its `loss_weight` multiplies the task's."""
    shared, scopes = settings.blocks.pop(task), [settings.blocks[head] for head in heads]
    for own in scopes:
        for key, value in shared.values.items():
            if key not in own.values or (key in OF_THE_PASS and shared.origins[key].order > own.origins[key].order):
                own.values[key], own.origins[key] = value, shared.origins[key]
            elif key == "loss_weight":
                own.values[key] *= value
    for head, own in zip(heads, scopes, strict=True):
        for key in sorted(OF_THE_PASS & own.values.keys()):
            if any(key not in other.values or other.values[key] != own.values[key] for other in scopes):
                problem = f"The heads of {task} are trained on one batch, so {head} cannot have its own {key}."
                raise own.error(key, f"{problem} Set {task}.{key}.")
        if own.values.get("use_classifier", settings.top.values.get("use_classifier")):
            raise own.error("use_classifier", f"{head} is a head itself, so it takes no use_classifier. Remove it.")


def _read_block(scope: Scope, block: Block, path: KeyPath, layers: Layers) -> None:
    for name, node in block.entries.items():
        label = ".".join((*path, name))
        if key := keys.PER_TASK.get(keys.TARGET_TWINS.get(name, name)):
            scope.read(key, node, label)
        elif name in keys.IGNORED_PER_TASK:
            scope.ignored[name] = node
        elif name in keys.RENAMED:
            raise node.origin.error(f"{label} is no longer a key. Use {keys.RENAMED[name]}.")
        elif name in keys.GLOBAL:
            raise node.origin.error(f"{name} applies to the whole run. Move it out of the block of {path[-1]}.")
        elif keys.kinds_with(name):
            task = path[0] if path[0] in layers.declarations else ".".join(path)
            raise node.origin.error(
                f"{label} belongs in a declaration. Write {declared_at(task, layers.declarations.get(task), name)}."
            )
        elif (*path, name) not in layers.referenced:
            raise node.origin.error(f"unknown key {name!r} in the block of {path[-1]}. {suggest(name, keys.PER_TASK)}")


def _unknown(name: str, node: Node, names: TaskNames) -> str:
    tasks = {*names.names, *names.aliases}
    if name in keys.RENAMED:
        return f"{name} is no longer a key. Use {keys.RENAMED[name]}."
    if name in tasks:
        return f"{name} is a task, so it takes a block, such as {name} {{ lr = 1e-5 }}, not {show(node)}."
    if name in names.groups:
        return f"{name} is a group of tasks. Give each task its own block; they can share a ${{template}}."
    if isinstance(node, Block):
        if "kind" in node.entries:
            return f"unknown task {name!r}. To declare it, put its block inside tasks {{ }}."
        return f"unknown task or block {name!r}. {suggest(name, {*tasks, 'tasks'})}"
    if keys.kinds_with(name):
        return f"unknown key {name!r} at the top level. It belongs in a declaration: write tasks.<task>.{name}."
    for task in sorted(tasks, key=len, reverse=True):
        rest = name.removeprefix(f"{task}_")
        if rest != name and (rest in keys.GLOBAL or rest in keys.IGNORED_PER_TASK):
            return f"the flat form {name} is obsolete. Write {task}.{rest}."
    return f"unknown key {name!r}. {suggest(name.lower(), keys.GLOBAL)}"


def _check_input_module(node: Node) -> None:
    remedy = "Set input_module to a Hugging Face model name or a local folder."
    if isinstance(node, Text) and node.text.lower() in LEGACY_INPUT_MODULES:
        raise node.origin.error(f"input_module = {node.text} selects a pre-transformer model. {remedy}")
    if is_none(node) and not is_null(node):
        raise node.origin.error(f"input_module is not set. {remedy}")


def _check_legacy_models(root: Block) -> None:
    for name, neutral in (("sent_enc", "none"), ("cove", "0"), ("char_embs", "0")):
        node = root.entries.get(name)
        if node is None or is_none(node) or (isinstance(node, Text) and SWITCHES.get(node.text.lower()) is False):
            continue
        value = node.text if isinstance(node, Text) else show(node)
        raise node.origin.error(
            f"{name} = {value} selects a pre-transformer model, which nlpmt does not have. Set {name} = {neutral}."
        )


def _lift_max_length(settings: Settings) -> None:
    """A config that sets only jiant's limit per field expects no limit on the whole but the model's own."""
    if "max_length" not in settings.top.values:
        for scope in (settings.top, *settings.blocks.values()):
            if scope.values.get("max_seq_len") is not None:
                scope.values.setdefault("max_length", None)
