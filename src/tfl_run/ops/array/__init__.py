"""Operators that make, move, pick and order values."""

CATALOGUE: dict[str, str] = {}
