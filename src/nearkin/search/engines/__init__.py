"""The ways of finding rows that a query's cut-off cannot exclude."""
