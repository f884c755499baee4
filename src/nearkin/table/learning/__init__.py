"""Learning the distance and the vote. `docs/tables.md` describes the method."""
