"""An exported model over an archive of images, on Ray Data. It needs the extra `batch`, and imports no torch."""
