"""Scoring and comparing models, and inspecting stores."""
