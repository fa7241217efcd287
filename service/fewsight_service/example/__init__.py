"""Drawn images to try Fewsight on: `parts` to classify, and `plates` to inspect."""
