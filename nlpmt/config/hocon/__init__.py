"""Reads HOCON into values that keep their text, file and line: `scanner`, then `statements`, then `resolve`."""
