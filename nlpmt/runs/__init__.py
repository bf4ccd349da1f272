"""Runs an experiment's three phases, and writes and reads its run folder."""
