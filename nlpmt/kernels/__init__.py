"""Faster ways to compute what plain torch computes. Each is tested against the plain way."""
