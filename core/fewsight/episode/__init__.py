"""Fit, predict and report: immutable values in and out."""
