"""What is known of a support set before any fit: its near-duplicates, and the order in which it is read."""
