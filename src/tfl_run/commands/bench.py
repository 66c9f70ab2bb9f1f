"""`tfl-run bench MODEL`."""

from contextlib import closing
from dataclasses import asdict, replace

import click

from tfl_run.analysis.profile import Profile, profile
from tfl_run.commands.base import Command, json_option, settings_options, signature_option
from tfl_run.commands.feeding import Feed, feed_options
from tfl_run.commands.terminal import byte_size, echo, echo_json, echo_table
from tfl_run.schema.source import read_model
from tfl_run.settings import Settings

_MOST_ROWS = 200


@click.command("bench", cls=Command)
@click.argument("model")
@feed_options
@signature_option
@click.option("--runs", type=click.IntRange(min=1), help="How many; by default, a second's worth.")
@json_option
@settings_options
def command(
    model: str,
    feed: Feed,
    signature: str | None,
    runs: int | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Measure latency, memory and each operator's time. Inputs not given are random."""
    session = settings.open(read_model(model, limits=settings.limits), signature)
    with closing(session.program):
        measured = profile(session, replace(feed, random=True).sample(session), runs)
    if as_json:
        echo_json(asdict(measured))
    else:
        _echo_operators(measured)
        _echo_totals(measured)


def _echo_operators(measured: Profile) -> None:
    running = [cost for cost in measured.operators if cost.backend != "constant"]
    slowest = sorted(running, key=lambda cost: -cost.milliseconds)[:_MOST_ROWS]
    rows = [
        (
            f"{cost.subgraph}:{cost.op_index}" if cost.subgraph else cost.op_index,
            cost.op,
            cost.backend,
            f"{cost.milliseconds:.3f}",
            f"{cost.share:.1%}",
            f"{cost.multiply_adds:,}" if cost.multiply_adds else "",
        )
        for cost in sorted(slowest, key=lambda cost: (cost.subgraph, cost.op_index))
    ]
    header = ("#", "operator", "back end", "ms", "share", "multiply-adds")
    echo_table(header, rows, right=[0, 3, 4, 5], elastic=[1])
    if len(running) > len(rows):
        echo(f"These are the slowest of {len(running):,} operators; --json has them all.")
    if folded := len(measured.operators) - len(running):
        echo(f"{folded:,} more have constant outputs, worked out before the first run.")


def _echo_totals(measured: Profile) -> None:
    latency = "  ".join(f"{name} {value:.3f}" for name, value in measured.latency_ms.items())
    memory = f"{byte_size(measured.peak_run_bytes)} of arrays in a run"
    if measured.peak_process_bytes:
        memory += f", {byte_size(measured.peak_process_bytes)} for the process"
    echo()
    echo(f"Latency in ms, over {measured.runs:,} runs", bold=True)
    echo(f"  {latency}")
    echo(f"First run      {measured.first_run_ms:.1f} ms, with preparing")
    echo(f"Peak memory    {memory}")
    echo(f"Multiply-adds  {sum(cost.multiply_adds for cost in measured.operators):,}")
