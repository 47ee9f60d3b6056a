"""A pairs.jsonl listing of the user's own images."""
