"""Pictures, statistics, tables, curves and pages."""
