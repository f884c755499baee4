"""Metrics. `registry` has one record for each, and `factories` fit them to the stored rows.

A fitted metric has two halves. Its *formula* gives the exact distance, from the stored values. Its
*transform* maps rows to points, on which engines compute a cheap *reduced distance* that serves
only to exclude rows. Its error bounds tie the two together.
"""
