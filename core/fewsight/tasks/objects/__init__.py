"""Objects in a frame: a finder learns where they are, and the classifier names the crop of each."""
