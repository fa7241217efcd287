"""What a change would make of an episode, as pure functions."""
