"""`fourdiff predict`: pictures and videos from a trained model."""
