"""From a path to the cells of its table, in whichever format its content shows."""
