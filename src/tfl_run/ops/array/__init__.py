"""Operators that make, move, pick and order values."""

CATALOGUE = {
    "embedding": "EMBEDDING_LOOKUP",
    "join": "CONCATENATION PACK",
    "reshape": "RESHAPE",
    "split": "UNPACK",
}
