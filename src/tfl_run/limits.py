"""Ceilings on what an untrusted model may ask for."""

from dataclasses import dataclass

from tfl_run.errors import LimitExceeded


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Each default is well above what real models need."""

    tensor_bytes: int = 2**31
    """The size of one computed or unpacked tensor. Weights mapped from the file are free."""
    nesting: int = 32
    """How deep subgraphs may call one another."""
    unpacked_bytes: int = 2**30
    """The size of one compressed member of a zip, once unpacked."""
    loop_iterations: int = 1_000_000
    """The passes through loop bodies in one run."""
    subgraph_calls: int = 10_000_000
    """The calls of branches, composites, and loops' bodies and conditions in one run."""
    live_bytes: int = 2**33
    """The computed tensors of a subgraph that are alive at one time, together."""

    def check(self, limit: str, amount: int, subject: str) -> None:
        """Refuse an `amount` of `subject` above the field named `limit`."""
        allowed = getattr(self, limit)
        if amount > allowed:
            raise LimitExceeded(
                f"{subject}: {amount:,} is over the limit of {allowed:,}; "
                f"raise it with --limit {limit}=N or Limits({limit}=N)"
            )
