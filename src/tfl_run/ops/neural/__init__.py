"""Layers with weights or windows."""

CATALOGUE = {
    "softmax": "SOFTMAX LOG_SOFTMAX",
}
