"""What the `tflite` package knows of the schema: enum names and option tables.

Importing that package loads some 190 modules, which takes longer than running a small model.
Its generated modules stand alone, so they are loaded here one at a time, on request.
"""

import importlib.util
import os
from functools import cache
from types import ModuleType

# Members that the format has and the package lacks.
_NEWER_MEMBERS = {
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
    "BuiltinOptions2": {23: "StablehloCaseOptions"},
    "QuantizationDetails": {2: "BlockwiseQuantization", 3: "MultiAxisQuantization"},
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
}


@cache
def _folder() -> str:
    package = importlib.util.find_spec("tflite")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'tflite'", name="tflite")
    return os.path.dirname(package.origin)


@cache
def module(name: str) -> ModuleType:
    """The generated module for the table or enum `name`."""
    path = os.path.join(_folder(), f"{name}.py")
    spec = importlib.util.spec_from_file_location(f"tflite.{name}", path)
    if spec is None or spec.loader is None or not os.path.exists(path):
        return importlib.import_module(f"tflite.{name}")  # a zipped or frozen installation
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


@cache
def enum_names(enum: str) -> dict[int, str]:
    """The members of a schema enum or union, by value."""
    members = vars(getattr(module(enum), enum))
    names = {value: name for name, value in members.items() if not name.startswith("_")}
    return names | _NEWER_MEMBERS.get(enum, {})


@cache
def enum_values(enum: str) -> dict[str, int]:
    """The members of a schema enum or union, by name."""
    return {name: value for value, name in enum_names(enum).items()}
