"""The small learned parts on top of a backbone. They hold weights only, never an episode."""
