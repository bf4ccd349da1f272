"""Turns files into batches: the readers, the tokenizer, the token cache and the batch plan."""
