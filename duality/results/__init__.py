"""The base classes of results, and their rendering as tables and JSON."""
