def choice_of(index):
    """Return the engine, and what `auto` knows of it, for an index that has not grown."""
    return index._holdings.segments[0].whole
