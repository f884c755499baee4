"""Models that take a raw table."""
