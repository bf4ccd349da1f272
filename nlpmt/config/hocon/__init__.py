"""Parses HOCON into values that keep their text, file and line."""
