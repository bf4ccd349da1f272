"""Language modelling: masked, on Wikipedia; and causal, on WikiText-103 and the Billion Word Benchmark."""

from collections.abc import Iterator

from nlpmt.benchmarks.layouts import layout
from nlpmt.benchmarks.names import SENTENCE_NAMES
from nlpmt.data import Example, Record, read_text
from nlpmt.kinds.causal_lm import CausalLMTask
from nlpmt.kinds.masked_lm import MaskedLMTask
from nlpmt.tasks import Columns, register_task

_CHARACTERS_PER_TOKEN = 4  # a little under the usual rate for English, so that most chunks are one sequence
_USUAL_LIMIT = 512


@register_task("wikipedia_corpus_mlm")
class WikipediaMlm(MaskedLMTask):
    file_sets = [layout("wikipedia_corpus_small/{}.txt", Columns("text"), read=read_text, val="valid")]

    def examples(self, split: str) -> Iterator[Example]:
        """The lines as one text, cut between words into chunks of about the length limit."""
        inputs = self.options.inputs
        tokens = min(filter(None, (inputs.max_length, inputs.max_seq_len)), default=_USUAL_LIMIT) - 2
        words: list[str] = []
        length, where = 0, ""
        for line in super().examples(split):
            for word in line.text.split():
                if words and length + len(word) > tokens * _CHARACTERS_PER_TOKEN:
                    yield Example(text=" ".join(words), where=where)
                    words, length = [], 0
                where = where if words else line.where
                words.append(word)
                length += len(word) + 1
        if words:
            yield Example(text=" ".join(words), where=where)


def _unless_heading(record: Record) -> Iterator[Example]:
    """WikiText writes a heading between equals signs. jiant drops such lines from both corpora."""
    if (text := record.text("text").strip()).split().count("=") < 2:
        yield Example(text=text)


class _Sentences(CausalLMTask):
    metrics = ("perplexity", "word_perplexity")
    end_of_text = True
    input_names = SENTENCE_NAMES


@register_task("wiki103")
class WikiText103(_Sentences):
    file_sets = [layout("WikiText103/{}.sentences.txt", _unless_heading, read=read_text, val="valid")]


@register_task("bwb")
class BillionWords(_Sentences):
    file_sets = [layout("BWB/{}.txt", _unless_heading, read=read_text, val="valid")]
