"""Changes, from their files to their commit."""
