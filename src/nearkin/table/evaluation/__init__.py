"""Score a table model on rows that are new to it: splits, baselines, scores and their wording."""
