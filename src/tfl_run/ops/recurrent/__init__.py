"""The LSTM, RNN and SVDF families."""

CATALOGUE: dict[str, str] = {}
