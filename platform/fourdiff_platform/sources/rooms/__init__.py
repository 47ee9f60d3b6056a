"""Procedural rooms: synthetic pairs with true depth."""
