"""Queries, and what is measured of them and of the holdout."""
