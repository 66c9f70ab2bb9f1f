"""Train the sample language identifier, write its two forms, and report held-out accuracy.

The network takes the mean embedding of a text's hashed 1-, 2- and 3-grams, joins the three, and
applies one dense layer and a softmax.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import corpus
import numpy as np

import tfl_run
from tfl_run.arrays import Array
from tfl_run.schema.buffers import encode
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.model import Model
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT32, STRING, UINT4
from tfl_run.schema.writer import write_model

NGRAM_LENGTHS, VOCABULARY_SIZES = [1, 2, 3], [1000, 4000, 12000]
WIDTH, BITS = 16, 4
WEIGHT_LIMIT = 1.0  # embeddings are held within ±this, so that four bits cover them well
EPOCHS, BATCH, LEARNING_RATE = 12, 64, 0.1
TOKEN_DROPOUT = 0.4  # the catalogues' vocabulary is narrow; this stops the model leaning on it
SAMPLE = "Le petit chat dort près de la fenêtre pendant que la pluie tombe."


@dataclass
class Weights:
    tables: list[Array]
    dense: Array
    bias: Array


def add_hashing(graph: SubgraphBuilder) -> tuple[int, int]:
    text = graph.tensor(STRING, [1], "text")
    tokens = graph.tensor(INT32, [1, 3, 1], "tokens", shape_signature=(1, 3, -1))
    options = {"seed": 1, "ngram_lengths": NGRAM_LENGTHS, "vocab_sizes": VOCABULARY_SIZES}
    graph.operator("NGramHash", [text], [tokens], Options.custom(options))
    return text, tokens


def add_classifier(graph: SubgraphBuilder, tokens: int, weights: Weights) -> int:
    rows = [graph.tensor(INT32, [1, 1], f"{n}gram/tokens") for n in NGRAM_LENGTHS]
    graph.operator("UNPACK", [tokens], rows, Options.builtin("UnpackOptions", num=3, axis=1))
    # EmbeddingLookup's 16 levels include 0 exactly: -8..7 steps.
    step = WEIGHT_LIMIT / 7
    low = graph.constant(np.float32([-8 * step]), name="embedding/min")
    high = graph.constant(np.float32([7 * step]), name="embedding/max")
    packing = Options.custom({"is_quantized": True, "num_precision_bits": BITS})
    means = []
    for n, row, table in zip(NGRAM_LENGTHS, rows, weights.tables):
        words = np.frombuffer(encode(np.rint(table / step) + 8, UINT4), "<i4")
        packed = graph.constant(words.reshape(len(table), -1), name=f"{n}gram/table")
        means.append(graph.tensor(FLOAT32, [1, WIDTH], f"{n}gram/mean"))
        graph.operator("EmbeddingLookup", [row, packed, low, high], means[-1:], packing)
    features = graph.tensor(FLOAT32, [1, 3 * WIDTH], "features")
    along_width = Options.builtin("ConcatenationOptions", axis=1)
    graph.operator("CONCATENATION", means, [features], along_width)
    dense = graph.constant(weights.dense, name="dense/weights")
    bias = graph.constant(weights.bias, name="dense/bias")
    logits = graph.tensor(FLOAT32, [1, len(weights.bias)], "logits")
    plain = Options.builtin("FullyConnectedOptions")
    graph.operator("FULLY_CONNECTED", [features, dense, bias], [logits], plain)
    scores = graph.tensor(FLOAT32, [1, len(weights.bias)], "probabilities")
    graph.operator("SOFTMAX", [logits], [scores], Options.builtin("SoftmaxOptions", beta=1.0))
    return scores


def write(graph: SubgraphBuilder, source: int, result: int) -> bytes:
    model = Model((graph.finish([source], [result]),))
    return write_model(replace(model, description="tfl-run's sample language identifier"))


def text_model(weights: Weights) -> bytes:
    graph = SubgraphBuilder()
    text, tokens = add_hashing(graph)
    return write(graph, text, add_classifier(graph, tokens, weights))


def tokens_model(weights: Weights) -> bytes:
    graph = SubgraphBuilder()
    tokens = graph.tensor(INT32, [1, 3, 1], "tokens", shape_signature=(1, 3, -1))
    return write(graph, tokens, add_classifier(graph, tokens, weights))


def tokenize(texts: list[str]) -> list[Array]:
    """With the very operator that the finished model uses."""
    graph = SubgraphBuilder()
    with tfl_run.load(write(graph, *add_hashing(graph))) as hasher:
        return [hasher.run(text)["tokens"] for text in texts]


def train(phrases: list[corpus.Phrase]) -> Weights:
    """Cross-entropy, minimised by Adagrad."""
    generator = np.random.default_rng(0)
    classes = len(corpus.LANGUAGES)
    tokens = tokenize([text for text, _ in phrases])
    labels = np.array([label for _, label in phrases])
    weights = Weights(
        [np.zeros((size + 1, WIDTH), np.float32) for size in VOCABULARY_SIZES],
        generator.normal(0, 0.5, (classes, 3 * WIDTH)).astype(np.float32),
        np.zeros(classes, np.float32),
    )
    parameters = [*weights.tables, weights.dense, weights.bias]
    squares = [np.full_like(parameter, 1e-4) for parameter in parameters]
    for _ in range(EPOCHS):
        order = generator.permutation(len(phrases))
        for batch in np.array_split(order, len(order) // BATCH):
            ids = np.concatenate([tokens[i][0] for i in batch], axis=1)
            owners = np.repeat(np.arange(len(batch)), [tokens[i].shape[2] for i in batch])
            kept = generator.random(len(owners)) > TOKEN_DROPOUT
            gradients = _gradients(weights, ids[:, kept], owners[kept], labels[batch])
            for parameter, square, gradient in zip(parameters, squares, gradients):
                square += gradient**2
                parameter -= LEARNING_RATE * gradient / np.sqrt(square)
            for table in weights.tables:
                table.clip(-WEIGHT_LIMIT, WEIGHT_LIMIT, out=table)
    return weights


def _gradients(weights: Weights, ids: Array, owners: Array, labels: Array) -> list[Array]:
    """`owners` says to which phrase of the batch each column of `ids` belongs."""
    averaging = (owners == np.arange(len(labels))[:, None]).astype(np.float32)
    averaging /= np.maximum(averaging.sum(axis=1, keepdims=True), 1)
    features = np.hstack([averaging @ table[row] for table, row in zip(weights.tables, ids)])
    logits = features @ weights.dense.T + weights.bias
    errors = np.exp(logits - logits.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(len(labels)), labels] -= 1
    by_token = np.split(averaging.T @ (errors @ weights.dense), 3, axis=1)
    by_table = [np.zeros_like(table) for table in weights.tables]
    for gradient, row, shares in zip(by_table, ids, by_token):
        np.add.at(gradient, row, shares)
    return [*by_table, errors.T @ features, errors.sum(axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent, help="for the files")
    folder = parser.parse_args().folder
    training, held_out = corpus.load()
    weights = train(training)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "language_text.tflite").write_bytes(text_model(weights))
    (folder / "language_tokens.tflite").write_bytes(tokens_model(weights))
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in corpus.LANGUAGES))
    np.save(folder / "tokens.npy", tokenize([SAMPLE])[0])
    with tfl_run.load(folder / "language_text.tflite") as model:
        right = sum(model.run(text)["probabilities"].argmax() == label for text, label in held_out)
    print(f"trained on {len(training):,} phrases in {len(corpus.LANGUAGES)} languages")
    print(f"held-out accuracy of the 4-bit model: {right / len(held_out):.1%} of {len(held_out):,}")


if __name__ == "__main__":
    main()
