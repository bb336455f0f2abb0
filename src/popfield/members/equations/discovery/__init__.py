"""Finding short equations for the channels' rates, without differentiating the data."""
