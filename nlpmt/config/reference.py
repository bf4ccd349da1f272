"""Generates the key reference in docs/config.md: `python -m nlpmt.config.reference docs/config.md`."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from nlpmt.config import keys
from nlpmt.config.dump import format_value
from nlpmt.config.schema import Config, DeviceOptions, EncoderOptions, InputOptions, LoraOptions, TaskOptions
from nlpmt.config.values import describe
from nlpmt.registry import load_plugins

MARKER = "<!-- The rest of this page is generated: python -m nlpmt.config.reference docs/config.md -->"
SECTIONS = {
    "The run": keys.keys_of(Config),
    "Devices": keys.keys_of(DeviceOptions),
    "The encoder": keys.keys_of(EncoderOptions),
    "Inside `lora`": keys.keys_of(LoraOptions),
    "Data (also per task)": keys.keys_of(TaskOptions) | keys.keys_of(InputOptions),
    "Heads (also per task)": keys.HEAD,
    "Training (also per task)": keys.TRAINING | keys.TARGET,
    "Inside a declaration": keys.DECLARATION,
}


def reference() -> str:
    """The marker, then a Markdown table for each group of keys, and for each kind that has keys of its own."""
    kinds = sorted(keys.KINDS.items())
    own = {f"Inside a declaration of `{kind}`": keys.own_keys(cls.declared_with) for kind, cls in kinds}
    tables = (f"### {title}\n\n{_table(group)}" for title, group in (SECTIONS | own).items() if group)
    return "\n\n".join([MARKER, *tables]) + "\n"


def _table(group: Mapping[str, keys.Key]) -> str:
    rows = [f"| `{n}` | {_default(k)} | {describe(k.type, k.about)} | {k.about.help} |" for n, k in group.items()]
    return "\n".join(["| Key | Default | Values | Meaning |", "|---|---|---|---|", *rows])


def _default(key: keys.Key) -> str:
    return key.about.derived or format_value(key.default if key.default != () else None).replace('"', "")


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the key reference, or bring it up to date in a page.")
    parser.add_argument("page", nargs="?", type=Path)
    parser.add_argument("--plugin", action="append", default=[], help="also list the keys of its kinds; may repeat")
    options = parser.parse_args()
    load_plugins(["nlpmt.catalogue", *options.plugin])  # the built-in kinds come in as a plugin's do
    if page := options.page:
        page.write_text(page.read_text(encoding="utf-8").partition(MARKER)[0] + reference(), encoding="utf-8")
    else:
        print(reference(), end="")


if __name__ == "__main__":
    main()
