"""The member without dynamics: a mixture of Gaussians over whole curves."""
