"""Limits on customer histories. Spark executors import this module, so it must not import torch."""

MAX_HISTORY_PRODUCTS = 1500
"""A basket's history is truncated to this many of the most recently purchased products."""
MAX_GAP_DAYS = 9999
"""The largest valid interval between two trips."""
DEFAULT_GAP_DAYS = 7
"""The interval assumed where the data has no value in [0, MAX_GAP_DAYS]."""
LATEST_DAY = 2**31 - 1
"""As a last visible day, it selects all stored sales, and treats them as last night's."""
