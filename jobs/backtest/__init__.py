"""The backtest: retrains before each of the last periods, and scores the nights within it."""
