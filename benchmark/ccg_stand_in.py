"""Writes a stand-in for CCGbank, which is licensed: the same files, with a treebank's own part-of-speech tags.

python benchmark/ccg_stand_in.py data/UD_English-EWT data/CCG
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from nlpmt.data.readers import read_conllu


def write_stand_in(treebank: Path, folder: Path) -> None:
    folder.mkdir(parents=True)  # fails if it exists, so that the real CCGbank is never overwritten
    tags: set[str] = set()
    for split in ("train", "dev", "test"):
        [source] = treebank.glob(f"*-{split}.conllu")
        with (folder / f"ccg.{split}").open("w", encoding="utf-8") as target:
            for sentence in read_conllu(source):
                words = ["_".join(word.split()) for word in sentence.items("words")]
                tags.update(sentence.items("xpos"))
                target.write(f"{' '.join(words)}\t{' '.join(sentence.items('xpos'))}\n")
    (folder / "tags_to_id.json").write_text(json.dumps({tag: i for i, tag in enumerate(sorted(tags))}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", type=Path, help="a folder with train, dev and test files in CoNLL-U")
    parser.add_argument("folder", type=Path, help="a new folder")
    options = parser.parse_args()
    write_stand_in(options.treebank, options.folder)
