"""Serves LiteRT over a pipe. It has a process of its own because it aborts on some models."""

import os
import pickle
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def read(interpreter, index):
    """`get_tensor` refuses a dynamic tensor that came out empty."""
    detail = interpreter._get_tensor_details(index, 0)
    if 0 in detail["shape"]:
        return np.empty(detail["shape"], detail["dtype"])
    return np.asarray(interpreter.get_tensor(index))


def run(content, runs, kernels, inner):
    def load(resolver):
        return Interpreter(
            model_content=content,
            experimental_op_resolver_type=RESOLVERS[resolver],
            experimental_preserve_all_tensors=bool(inner),
        )

    try:
        interpreter = load(kernels)
    except ValueError:  # a few builtins, such as ROUND, are only in the other set
        interpreter = load("optimized")
    details = interpreter.get_input_details()
    for detail, value in zip(details, runs[0]):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    wanted = inner or [detail["index"] for detail in interpreter.get_output_details()]
    results = []
    for inputs in runs:
        for detail, value in zip(details, inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
        results.append([read(interpreter, index) for index in wanted])
    return results


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pickle.dump("ready", replies)
    replies.flush()
    while sys.stdin.buffer.peek(1):
        try:
            reply = run(*pickle.load(sys.stdin.buffer))
        except (ValueError, RuntimeError) as error:
            reply = str(error)
        pickle.dump(reply, replies)
        replies.flush()
