"""Custom operators that published models use."""

CATALOGUE = {
    "embedding": "EmbeddingLookup KmeansEmbeddingLookup",
    "layer_norm": "LayerNorm LAYER_NORM",
    "ngram_hash": "NGramHash",
}
