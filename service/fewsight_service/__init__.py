"""The Fewsight service and its command line."""
