"""One module for each resource. A route reads the request, calls a use case and shapes the reply."""
