"""The `heads` block of a declaration: which keys belong to a head, and which to all of them."""

import re

from nlpmt.config import keys, schema
from nlpmt.config.hocon.nodes import Block, Text, is_none, is_null

OF_THE_FILES = frozenset(
    {"train", "val", "test", "folds", "fold", "text", "text_b", "id", "header", "separator", "quoting", "encoding"}
    | {"sheet"}
)
"""The keys of a declaration that stand beside `heads`, and never in a head."""

OF_THE_PASS = frozenset(
    {*keys.keys_of(schema.InputOptions), *keys.TRAINING}
    | {"batch_size", "pretrain_data_fraction", "target_train_data_fraction"}
)
"""The keys of a task's block in which its heads cannot differ, since they are trained on one batch."""


def is_shared(kind: str, key: str) -> bool:
    return key in OF_THE_FILES and key not in keys.own_keys(keys.KINDS[kind].declared_with)


def declared_at(task: str, declaration: schema.DeclarationKeys | None, key: str) -> str:
    """The path at which a config sets this key of a task's or a head's declaration."""
    if not (declaration and declaration._head_of):
        return f"tasks.{task}.{key}"
    owner, _, head = task.rpartition(".")
    return f"tasks.{owner}.{key}" if is_shared(declaration.kind, key) else f"tasks.{owner}.heads.{head}.{key}"


def split_heads(task: str, block: Block) -> tuple[Block, dict[str, Block]]:
    """A declaration's entries beside `heads`, and the heads' blocks by their own names, sorted."""
    heads, kind = block.entries.get("heads"), block.entries.get("kind")
    has_kind = isinstance(kind, Text) and kind.text in keys.KINDS
    if heads is None or (isinstance(kind, Text) and has_kind and "heads" in keys.kind_keys(kind.text)):
        return block, {}
    beside = Block({key: node for key, node in block.entries.items() if key != "heads"}, block.origin)
    if is_none(heads):
        return beside, {}
    example = "such as heads { topic { kind = ..., label = topic } }"
    if not isinstance(heads, Block):
        if has_kind:  # it may be a value for substitutions
            return block, {}
        raise heads.origin.error(f"tasks.{task}.heads must be a block, {example}.")
    found = {}
    for name, node in sorted(heads.entries.items()):
        if isinstance(node, Block):
            found[name] = node
            if not re.fullmatch(r"\w[\w-]{0,63}", name):
                raise node.origin.error(f"{name!r} cannot name a head. Use up to 64 letters, digits, '-' and '_'.")
        elif not is_null(node):
            raise node.origin.error(f"tasks.{task}.heads.{name} must be a block, {example}.")
    if not found:
        raise heads.origin.error(f"tasks.{task}.heads is empty. Give it a head, {example}.")
    return beside, found
