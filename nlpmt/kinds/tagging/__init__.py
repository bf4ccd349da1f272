"""The `tagging` kind: one tag for each word."""

from nlpmt.kinds.tagging.task import TaggingTask
