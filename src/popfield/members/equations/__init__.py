"""Written equations, fitted as a nonlinear mixed-effects model."""
