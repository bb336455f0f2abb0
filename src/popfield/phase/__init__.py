"""Fixed points, cycles and nullclines of any field."""
