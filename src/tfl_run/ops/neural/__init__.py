"""Layers with weights or windows."""

CATALOGUE = {
    "dense": "FULLY_CONNECTED",
    "softmax": "SOFTMAX LOG_SOFTMAX",
}
