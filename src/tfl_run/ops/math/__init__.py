"""Operators that compute element by element, and reductions."""

CATALOGUE: dict[str, str] = {}
