"""Gathers leaderboard files from runs into one checked archive."""

from nlpmt.submit.archive import Submission, submit
from nlpmt.submit.boards import BOARDS
