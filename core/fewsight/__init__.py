"""Few-shot image classification as a library."""
