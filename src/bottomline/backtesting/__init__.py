"""The walk-forward backtest: the cycle of training, promoting and deciding, at past dates."""
