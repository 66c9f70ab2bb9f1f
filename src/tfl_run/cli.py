"""The `tfl-run` command. It finds the subcommand; `commands/` has their arguments and printing."""

import atexit
import gc
import importlib
import sys
from typing import Any

import click

from tfl_run.interpreter.blas import start_with_one_thread
from tfl_run.version import __version__

# Each is the `command` of a module in commands/, imported only when it is asked for.
COMMANDS = (
    "run",
    "generate",
    "inspect",
    "diff",
    "eval",
    "quantize",
    "explain",
    "extract",
    "bench",
    "ops",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"tfl_run.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["owns_process"] = "numpy" not in sys.modules
        if ctx.meta["owns_process"]:
            start_with_one_thread()
            gc.disable()  # until the subcommand starts, since what is imported is no garbage
        if args[:1] == ["--debug"]:  # every subcommand takes it
            args = [*args[1:], "--debug"]
        if args and args[0] not in (*COMMANDS, "--help", "-h", "--version"):
            args = ["run", *args]
        ctx.meta["debug"] = "--debug" in args
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # These import NumPy, which must wait until its BLAS has been told of threads.
        from tfl_run.commands.printing.terminal import printable_lines
        from tfl_run.commands.signals import ending_on_signals

        atexit.register(gc.freeze)  # a last collection would take a twentieth of a short run
        with ending_on_signals(ctx.meta["debug"]):
            try:
                return super().invoke(ctx)
            except click.UsageError as error:  # which repeats the argument that it refuses
                raise click.UsageError(printable_lines(error.format_message()), error.ctx) from None


@click.group("tfl-run", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tfl-run")
def main() -> None:
    """Run .tflite models, and see what happens inside them.

    Examples, in which `run` is left out:

    \b
      tfl-run model.tflite --input tokens.npy --top 3
      tfl-run model.tflite --text "Bonjour" --dump tensors/
      tfl-run inspect model.tflite
      tfl-run diff float.tflite int8.tflite --input photo.jpg
      tfl-run generate model.litertlm --text "Why is the sky blue?"
      tfl-run run --help
    """
