"""Models with several operators or subgraphs, written as functions of a `Graph`."""

import numpy as np

from support.models import Case, model_bytes
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.options import Options
from tfl_run.schema.types import RESOURCE


class Graph(SubgraphBuilder):
    def __init__(self):
        super().__init__()
        self.inputs = []

    def input(self, type, shape=(), **fields):
        self.inputs.append(self.tensor(type, shape, **fields))
        return self.inputs[-1]

    def apply(self, name, inputs, types=(), options=None, shape=(), **fields):
        """A list of outputs for a list of types, and one output for one type."""
        is_list = isinstance(types, list | tuple)
        outputs = [self.tensor(type, shape, **fields) for type in (types if is_list else [types])]
        self.operator(name, inputs, outputs, options)
        return outputs if is_list else outputs[0]

    def variable(self, name, container=""):
        options = Options.builtin("VarHandleOptions", container=container, shared_name=name)
        return self.apply("VAR_HANDLE", [], RESOURCE, options)


def graphs_bytes(*functions, signatures=()):
    """Each function fills one subgraph and returns its outputs."""
    subgraphs = []
    for index, function in enumerate(functions):
        graph = Graph()
        outputs = function(graph)
        subgraphs.append(graph.finish(graph.inputs, outputs, index))
    return model_bytes(*subgraphs, signatures=signatures)


def graphs(*functions, runs=((),)):
    return Case(graphs_bytes(*functions), [[np.asarray(x) for x in inputs] for inputs in runs])
