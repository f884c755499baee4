"""What becomes of the rows that an engine cannot exclude.

An engine opens a `shortlist` for a query, offers it rows, and reads back a cut-off. `settling`
then measures the few that remain exactly, and `ordering` sorts them by (distance, row).
"""
