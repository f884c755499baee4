"""Speed and memory, beside the peers, in one run. `docs/performance.md` gives the method."""
