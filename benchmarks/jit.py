"""Measure the native back end beside XNNPACK and print the Markdown tables of docs/native.md.

python benchmarks/jit.py [--match TEXT] [--only PART]... [--rounds N]
"""

import argparse
import os


def main() -> None:
    # BLAS reads these when NumPy is first imported.
    for library in ("OPENBLAS_NUM", "OMP_NUM", "MKL_NUM", "VECLIB_MAXIMUM"):
        os.environ[f"{library}_THREADS"] = "1"
    import jit_tables
    import measuring

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="only models whose name holds this text")
    parser.add_argument("--only", action="append", choices=jit_tables.PARTS, help="only these")
    parser.add_argument("--rounds", type=int, default=30, help="each time is the best of this many")
    args = parser.parse_args()
    if not measuring.PUBLISHED.is_dir():
        parser.error(f"the models are missing: {measuring.PUBLISHED} is no folder")
    print(f"{measuring.machine()}, {jit_tables.compiler()}. Best of {args.rounds}.")
    for part in args.only or jit_tables.PARTS:
        jit_tables.PARTS[part](args.match, args.rounds)


if __name__ == "__main__":
    main()
