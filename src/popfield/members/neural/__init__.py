"""Members whose dynamics are a network: the recipes `filter`, `joint` and `paper`, and the autoencoders."""
