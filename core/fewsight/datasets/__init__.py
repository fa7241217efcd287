"""Folders, zips and exports to labelled files, and back. Nothing here imports torch."""
