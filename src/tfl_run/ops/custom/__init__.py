"""Custom operators that published models use."""

CATALOGUE = {
    "detection": "TFLite_Detection_PostProcess",
    "embedding": "EmbeddingLookup KmeansEmbeddingLookup",
    "layer_norm": "LayerNorm LAYER_NORM",
    "ngram_hash": "NGramHash",
    "non_max_suppression": "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
}
