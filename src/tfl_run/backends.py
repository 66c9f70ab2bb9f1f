"""Back ends by name."""

from tfl_run.errors import InvalidInput
from tfl_run.interpreter.step import Backend

BACKENDS = ("numpy",)


def make_backend(name: str, num_threads: int = 1) -> Backend | None:
    """None stands for the kernels as they are."""
    if name not in BACKENDS:
        raise InvalidInput(f"there is no back end {name!r}; choose from {', '.join(BACKENDS)}")
    return None
