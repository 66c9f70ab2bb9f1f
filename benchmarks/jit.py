"""Measure the native back end beside XNNPACK and print Markdown tables.

python benchmarks/jit.py [--transformers FOLDER] [--match TEXT] [--only PART]... [--rounds N]
"""

import argparse
from pathlib import Path

from tfl_run.interpreter.blas import start_with_one_thread


def main() -> None:
    start_with_one_thread()
    import jit_tables
    import measuring
    import token_tables as tokens

    parts = [*jit_tables.PARTS, "encoders", "decoders"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--match", default="", help="only models whose name holds this text")
    parser.add_argument("--only", action="append", choices=parts, help="only these")
    parser.add_argument("--transformers", type=Path, help="what make_transformers.py wrote")
    parser.add_argument("--rounds", type=int, default=30, help="each time is the best of this many")
    args = parser.parse_args()
    if not measuring.PUBLISHED.is_dir():
        parser.error(f"the models are missing: {measuring.PUBLISHED} is no folder")
    print(f"{measuring.machine()}, {jit_tables.compiler()}. Best of {args.rounds}.")
    for part in args.only or parts:
        if part in jit_tables.PARTS:
            jit_tables.PARTS[part](args.match, args.rounds)
        elif args.transformers:
            models = getattr(tokens, part)(args.transformers, args.match)
            tokens.print_ratios(f"Transformer {part}, one thread", models, args.rounds)
        else:
            print(f"\nThe {part} are left out; they need --transformers.")


if __name__ == "__main__":
    main()
