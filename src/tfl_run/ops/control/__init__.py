"""Control flow, variables, hash tables, random numbers and StableHLO."""

CATALOGUE: dict[str, str] = {}
