"""Turns class numbers into names, by the `ClassLabel` features that Hugging Face's `datasets` stores in Parquet."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_NO_LABEL = -1


def features_of(metadata: Mapping[bytes, bytes] | None) -> dict[str, Any]:
    """The features of the columns that hold class labels. Raises ValueError if the metadata is not JSON."""
    described = json.loads((metadata or {}).get(b"huggingface", b"{}"))
    for key in ("info", "features"):
        described = described.get(key) if isinstance(described, dict) else None
    features = described if isinstance(described, dict) else {}
    return {name: feature for name, feature in features.items() if '"ClassLabel"' in json.dumps(feature)}


def names_of(feature: Any, path: Sequence[str] = ()) -> Sequence[str]:
    """The class names of a label or a list of labels, in order. `path` leads to it through nested fields."""
    feature = _item(feature)
    for step in path:
        feature = _item(feature.get(step)) if isinstance(feature, dict) else None
    is_label = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return tuple(map(str, feature["names"])) if is_label and isinstance(feature.get("names"), list) else ()


def decoder(feature: Any) -> Callable[[Any], Any]:
    """A function that replaces the class numbers in a value by names, and raises ValueError at an unknown number.

    The label -1 becomes None, or "" inside a list.
    """
    names, inner = names_of(feature), _item(feature)
    is_struct = isinstance(inner, dict) and not isinstance(inner.get("_type"), str)
    members = {key: decoder(member) for key, member in inner.items()} if is_struct else {}

    def decode(value: Any, no_label: str | None = None) -> Any:
        if isinstance(value, list):
            return [decode(item, "") for item in value]
        if isinstance(value, dict):
            return {key: members[key](item) if key in members else item for key, item in value.items()}
        if not names or type(value) is not int:
            return value
        if not _NO_LABEL <= value < len(names):
            raise ValueError(
                f"the row holds the class {value}, and the file's metadata names only 0 to {len(names) - 1}"
            )
        return no_label if value == _NO_LABEL else names[value]

    return decode


def _item(feature: Any) -> Any:
    """The feature of a list's items. `datasets` writes a list as `[item]`, or as a Sequence or List with `feature`."""
    if isinstance(feature, list) and feature:
        return _item(feature[0])
    if isinstance(feature, dict) and isinstance(feature.get("_type"), str) and "feature" in feature:
        return _item(feature["feature"])
    return feature
