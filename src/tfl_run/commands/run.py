"""`tfl-run MODEL`."""

from contextlib import closing
from pathlib import Path

import click

from tfl_run.commands.base import Command, json_option, settings_options
from tfl_run.commands.feeding import Feed, feed_options
from tfl_run.commands.probes import Probes, probe_options
from tfl_run.commands.summary import describe_value, echo_value
from tfl_run.commands.terminal import echo_json
from tfl_run.files.outputs import check_output_path, save_outputs
from tfl_run.schema.source import read_model
from tfl_run.settings import Settings


@click.command("run", cls=Command)
@click.argument("model")
@feed_options
@click.option("--signature", metavar="KEY", help="The signature to run; by default the main one.")
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="Print the K best classes.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE",
    help="Save the outputs as .npz, or a single one as .npy.",
)  # fmt: skip
@json_option
@probe_options
@settings_options
def command(
    model: str,
    feed: Feed,
    signature: str | None,
    top: int | None,
    output: Path | None,
    as_json: bool,
    probes: Probes,
    settings: Settings,
) -> None:
    """Run a model and print its outputs."""
    session = settings.open(probes.edit(read_model(model), signature), signature)
    tensors = session.entry.outputs
    with closing(session.program):
        if output:
            check_output_path(output, len(tensors))
        inputs = feed.sample(session)
        with probes.watching(session) as observers:
            outputs = probes.present(session, session.run(inputs, observers))
    if output:
        save_outputs(output, outputs)
    if as_json:
        described = {name: describe_value(outputs[name], tensors[name], top) for name in outputs}
        echo_json({"outputs": described, **probes.findings()})
        return
    probes.echo_findings()
    for name, value in outputs.items():
        echo_value(name, value, tensors[name], top)
