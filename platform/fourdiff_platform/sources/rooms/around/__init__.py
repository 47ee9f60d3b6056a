"""The layout `around`: tripods on all sides of a wearer who works at a table."""
