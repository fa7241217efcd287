"""The threads that decode, encode, fit and predict. They know nothing of the store."""
