"""Turns files into batches: the readers, the tokenizer, the token cache and the batch plan."""

from nlpmt.data.example import Example, Features
from nlpmt.data.readers import Column, Dialect, Record, extension, read_records, read_table, read_tagged, read_text
from nlpmt.data.tokenizer import Tokenizer, Tokens
