"""The mathematics: pure functions of arrays in scaled units, with the batch as the last axis."""
