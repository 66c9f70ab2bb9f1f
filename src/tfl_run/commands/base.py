"""What every subcommand has: one-line errors, and the options that choose kernels."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import wraps
from inspect import signature
from typing import TYPE_CHECKING, Any

import click

from tfl_run.commands.printing.terminal import echo_traceback, printable
from tfl_run.errors import TflRunError
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.settings import BACKENDS, HYBRIDS, ROUNDINGS, Settings, default_backend
from tfl_run.limits import Limits
from tfl_run.ops import plugins
from tfl_run.ops.registry import Registry
from tfl_run.records import Record
from tfl_run.schema.source import bundle_members, read_model

if TYPE_CHECKING:
    from pathlib import Path

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]
PIPE_CLOSED = 141  # what a shell reports for SIGPIPE


class Command(click.Command):
    """Ends with status 1 and one line, not a traceback, unless `--debug` is given."""

    def __init__(self, *arguments: Any, examples: Sequence[str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.examples = examples
        self.params.append(click.Option(["--debug"], is_flag=True, help="Show tracebacks."))

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from tfl_run.commands.printing.help import write_options

        self.format_usage(ctx, formatter)
        with formatter.section("Examples"):  # unwrapped, so that each can be copied whole
            formatter.write("".join(f"  {example}\n" for example in self.examples))
        self.format_help_text(ctx, formatter)
        write_options(formatter, ctx)

    def invoke(self, ctx: click.Context) -> None:
        debug = ctx.params.pop("debug")
        if ctx.meta.get("owns_process"):
            gc.freeze()
            gc.enable()
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except BrokenPipeError:
            _abandon_stdout()
            ctx.exit(PIPE_CLOSED)
        except Exception as error:
            if debug:
                sys.excepthook = lambda _, uncaught, __: echo_traceback(uncaught)
                raise
            try:
                sys.stdout.flush()
            except OSError:
                _abandon_stdout()
            raise click.ClickException(printable(_explain(error))) from None


def _abandon_stdout() -> None:
    """Python would try to write what is buffered once more as it exits, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    if isinstance(error, TflRunError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error} (--debug shows where)"


def subcommand(*examples: str, **settings: Any) -> Callable[[Callback], Command]:
    return click.command(cls=Command, examples=examples, **settings)


def gathered(name: str, make: Callback, *options: Decorator) -> Decorator:
    """Options that a command gets as the one argument `name`, which `make` makes of them."""

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def gathering(**given: Any) -> Any:
            names = getattr(make, "__dataclass_fields__", None) or signature(make).parameters
            own = {key: given.pop(key) for key in names if key in given}
            return callback(**given, **{name: make(**own)})

        decorated: Callback = gathering
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _limits(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Limits:
    names = [field.name for field in fields(Limits)]
    chosen = {}
    for assignment in given:
        name, _, number = assignment.partition("=")
        name = name.replace("-", "_")
        if name not in names or not number.isdecimal():
            raise click.BadParameter(f"use NAME=N, where NAME is one of {', '.join(names)}")
        chosen[name] = int(number)
    return Limits(**chosen)


class _PathType(click.Path):
    def coerce_path_result(self, value: str | os.PathLike[str]) -> Path:
        from pathlib import Path  # before Python 3.13 it takes as long as running a small model

        return Path(value)


def path_option(*names: str, metavar: str = "FILE", **about: Any) -> Decorator:
    return click.option(*names, type=_PathType(), metavar=metavar, **about)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
all_option = click.option(
    "--all", "show_all", is_flag=True, help="Print everything, with no summary of what is alike."
)
plugin_option = click.option(
    "--plugin", "plugin_files", multiple=True, metavar="FILE.py",
    help="Add or override operators. Repeatable.",
)  # fmt: skip
member_option = click.option(
    "--member", metavar="NAME", help="The model in a .task or .litertlm bundle."
)


def registry_with(plugin_files: tuple[str, ...]) -> Registry:
    return Registry([plugins.load_file(path) for path in plugin_files])


def _settings(
    registry: Registry, backend: str, num_threads: int, rounding: Any, limits: Limits, hybrid: Any
) -> Settings:
    """A command's --tokenizer and --roles are its own, though settings have those too."""
    return Settings(registry, backend, num_threads, rounding, limits, hybrid)


settings_options = gathered(
    "settings",
    _settings,
    gathered("registry", registry_with, plugin_option),
    click.option(
        "--backend", type=click.Choice(BACKENDS), callback=lambda _, __, x: x or default_backend(),
        help="By default auto, or what TFL_RUN_BACKEND names. auto is jit where that is installed.",
    ),
    click.option(
        "--threads", "num_threads", type=click.IntRange(min=1), default=1, metavar="N",
        help="For large layers. By default 1, or for generate the physical cores.",
    ),
    click.option(
        "--rounding", type=click.Choice(ROUNDINGS), default="litert",
        help="Whose integers to match: LiteRT's reference kernels (default) or TFLite Micro's.",
    ),
    click.option(
        "--hybrid", type=click.Choice(HYBRIDS),
        help="How layers with integer weights quantise float inputs: asymmetrically, as XNNPACK "
        "does (default), or as LiteRT's reference kernels do.",
    ),
    click.option(
        "--limit", "limits", multiple=True, metavar="NAME=N", callback=_limits,
        help="Change a limit on what the model may ask for.",
    ),
)  # fmt: skip

_SMALL_MODEL = 16 << 20  # bytes


class Loader(Record):
    member: str | None
    signature: str | None
    settings: Settings

    def read(self, *paths: str, once: bool = False) -> list[Session]:
        """A member of a bundle may well be compared with a plain file. If small models are to run
        only `once`, NumPy is done before a compiler would be."""
        member, limits = self.member, self.settings.limits
        bundles = [p for p in paths if member and paths[1:] and bundle_members(p, limits)] or paths
        models = [read_model(path, member if path in bundles else None, limits) for path in paths]
        settings, is_small = self.settings, max(len(m.content) for m in models) <= _SMALL_MODEL
        if once and is_small and settings.backend == "auto":
            settings = replace(settings, backend="numpy")
        return [Session.of(model, settings, self.signature) for model in models]


loader_options = gathered(
    "loader",
    Loader,
    member_option,
    click.option("--signature", metavar="KEY", help="By default, the main one."),
    settings_options,
)
