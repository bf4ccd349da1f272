"""Reads data files as streams of records. See `docs/files.md`."""

from nlpmt.data.readers.conll import read_conll, read_conllu
from nlpmt.data.readers.dialect import Column, Dialect
from nlpmt.data.readers.formats import extension, read_records, read_tagged
from nlpmt.data.readers.jsonfiles import read_json, read_jsonl
from nlpmt.data.readers.parquet import read_parquet
from nlpmt.data.readers.record import Record
from nlpmt.data.readers.table import read_table, read_text
from nlpmt.data.readers.workbook import read_workbook
