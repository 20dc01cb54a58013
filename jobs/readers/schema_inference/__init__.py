"""Infers the input sections of a config from the names and the values of sampled tables."""
