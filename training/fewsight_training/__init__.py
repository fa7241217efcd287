"""Offline training and evaluation: the programs that make checkpoints."""
