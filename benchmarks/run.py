"""Measure tfl-run beside LiteRT and print Markdown tables.

python benchmarks/run.py [--backend NAME] [--match TEXT] [--only PART]... [--rounds N]
"""

import argparse

from tfl_run.interpreter.blas import start_with_one_thread

PARTS = ("headline", "others", "language", "executor", "growth")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", default="numpy", help="passed to tfl_run.Interpreter")
    parser.add_argument("--match", default="", help="only models whose name holds this text")
    parser.add_argument("--only", action="append", choices=PARTS, help="only these parts")
    parser.add_argument("--rounds", type=int, default=30, help="each time is the best of this many")
    args = parser.parse_args()

    start_with_one_thread()
    import language
    import latency
    import measuring
    import scaling

    if not measuring.PUBLISHED.is_dir():
        parser.error(f"the models are missing: {measuring.PUBLISHED} is no folder")
    print(f"{measuring.machine()}. Back end `{args.backend}`, one thread, best of {args.rounds}.")
    on_models = {
        "headline": latency.print_headline,
        "others": latency.print_others,
    }
    fixed = {
        "language": language.print_language,
        "executor": scaling.print_executor,
        "growth": scaling.print_growth,
    }
    for part in args.only or (on_models if args.match else PARTS):
        if part in on_models:
            on_models[part](args.match, args.backend, args.rounds)
        else:
            fixed[part](args.backend, args.rounds)


if __name__ == "__main__":
    main()
