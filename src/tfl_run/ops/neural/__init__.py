"""Layers with weights or windows."""

CATALOGUE = {
    "convolution": """
        CONV_2D DEPTHWISE_CONV_2D CONV_3D TRANSPOSE_CONV CONV_3D_TRANSPOSE
        Convolution2DTransposeBias
    """,
    "dense": "FULLY_CONNECTED",
    "matmul": "BATCH_MATMUL",
    "pooling": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "softmax": "SOFTMAX LOG_SOFTMAX",
}
