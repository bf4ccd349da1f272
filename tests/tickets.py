"""A table with several label columns, some of them blank, and a declaration with a head for each."""

import csv

from tests import support

HEADS = {
    "mood": "kind = classification, label = mood, class_weights = balanced",
    "size": "kind = regression, label = size, loss_weight = 0.25",
    "words": "kind = tagging, label = tags",
}
NAMES = [f"tickets.{head}" for head in HEADS]


def rows(count=36, seed="tickets"):
    """A third of the sizes are blank, and a fifth of the moods."""
    for number, (text, mood) in enumerate(support.sentences(count, seed)):
        tags = ["B-MOOD" if word in support.GOOD + support.BAD else "O" for word in text.split()]
        size = "" if number % 3 == 0 else len(tags) / 4
        yield {"body": text, "mood": "" if number % 5 == 1 else mood, "size": size, "tags": " ".join(tags)}


def write(path, table):
    table = list(table)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, table[0].keys())
        writer.writeheader()
        writer.writerows(table)
    return path


def declared(heads=HEADS, files="train = tickets.csv, val = 0.25"):
    blocks = ", ".join(f"{name} {{ {keys} }}" for name, keys in heads.items())
    return f"tasks.tickets {{ {files}, text = body, heads {{ {blocks} }} }}"


def in_lab(lab, heads=HEADS):
    """Write the table, and return the override that declares it."""
    write(lab.data / "tickets.csv", rows())
    return declared(heads)
