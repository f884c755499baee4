"""Metrics. Each has two halves.

Its *formula* gives the distance that users see, from the stored values, in one fixed order of
float64 arithmetic. Its *estimate* is what engines compute in bulk, on embedded points, and serves
only to exclude rows. `gauge` ties the two together with the error margins.
"""
