"""One reader a format. Each gives `Record`s, and raises ValueError with the cause."""
