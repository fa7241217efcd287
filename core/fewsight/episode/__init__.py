"""The steps of a fit and of an answer that every task shares: immutable values in and out."""
