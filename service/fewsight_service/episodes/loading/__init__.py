"""Episodes from the store, with their features and their fitted states."""
