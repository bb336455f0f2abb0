"""The ways to explain a population, each in a folder of its own, and what they share."""
