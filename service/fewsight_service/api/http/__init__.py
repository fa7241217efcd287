"""What every route shares: keys, admission, bodies, replies and errors."""
