"""What is measured of a fitted episode: its holdout, its promises, its drift, and what to label next."""
