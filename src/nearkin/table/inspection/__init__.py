"""Questions about a fitted model: its reasons, its limits and its training rows."""
