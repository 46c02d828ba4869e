"""Model definitions and the loading of their configs and weights."""
