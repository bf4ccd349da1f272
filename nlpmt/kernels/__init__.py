"""Faster replacements for plain torch operations. Each is tested against the operation that it replaces."""
