"""Scores, each computed once over all that a task has tallied, and what a report shows beside them."""

from nlpmt.metrics.base import Metric, Tally
from nlpmt.metrics.report_section import Line, ReportSection
