"""The GNT baseline."""
