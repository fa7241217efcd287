"""Runs a stage: seeded, resumable, and on one process or several."""
