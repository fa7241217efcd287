"""Scores a checkpoint through the served path, beside the baselines."""
