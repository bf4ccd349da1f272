"""The `seq2seq` kind: a text that an encoder-decoder model generates from another."""

from nlpmt.kinds.seq2seq.task import Seq2SeqTask
