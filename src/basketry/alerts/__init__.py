"""Sends failures, stale data, drift and lost promotions to the addresses in `[alerts]`."""
