"""What becomes of the results of `run`: printed or saved, one run's or those of --each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tfl_run.arrays import Array
from tfl_run.commands.printing.answers import Answers
from tfl_run.commands.printing.progress import Progress
from tfl_run.commands.printing.terminal import echo, echo_json, json_line, note
from tfl_run.commands.running.feeding import Feed, Sample
from tfl_run.commands.running.probes import Probes
from tfl_run.errors import InvalidInput
from tfl_run.inputs.request import Request
from tfl_run.interpreter.session import Session
from tfl_run.outputs.writing import companion, output_kind

if TYPE_CHECKING:
    from pathlib import Path

    from tfl_run.outputs.spooling import Spooled, Vector

LINE_FORMAT = 1
"""The version of a line of JSON Lines output, which people store."""


class Results(ExitStack):
    """A context manager. The `output` file appears only with `save`."""

    def __init__(
        self, answers: Answers, output: Path | None, as_json: bool, each: bool, probes: Probes
    ) -> None:
        super().__init__()
        self._answers, self._meaning, self._entry = answers, answers.meaning, answers.meaning.entry
        self._output, self._as_json, self._each, self._probes = output, as_json, each, probes
        self._kind = output_kind(output, len(self._entry.outputs)) if output else ""
        self._roles = ["output"]
        if self._kind in (".h", ".bin", ".csv"):
            # The scores of a folder of photos should not come with all of their pixels.
            has_inputs = bool(self._entry.inputs) and (self._kind == ".h" or not each)
            self._roles += ["input"] * has_inputs + ["tensor"] * bool(probes.patterns)
        if self._kind == ".png" and each:
            raise InvalidInput(f"{output} can show only one run; leave out --each")
        if self._kind == ".png" and not find_spec("PIL"):
            raise InvalidInput("drawing needs Pillow: pip install 'tfl-run[image]'")
        roles = self._roles[:1] if self._kind == ".h" else self._roles
        self.paths = {role: companion(output, role) for role in roles} if output else {}
        self._count = 0
        self._progress = self.enter_context(Progress("runs"))
        self._file: Spooled | None = None

    def add(self, sample: Sample, outputs: Mapping[str, Array]) -> None:
        self._sample, self._image_size = sample, sample.image_size
        self._outputs = {
            name: self._probes.shown(outputs[name], tensor)
            for name, tensor in self._entry.outputs.items()
        }
        if not self._count:
            self._begin()
        if self._file and self._kind == ".jsonl":
            self._file.write(self._file.path, f"{json_line(self._document())}\n".encode())
        elif self._file:
            self._file.add(self._vectors())
        if self._each:
            self._echo_item()
            self._progress.total = sample.total
            self._progress.advance()
        self._count += 1

    def save(self, subject: Session, session: Session, feed: Feed) -> None:
        """`subject` is the model as its file has it, and `session` the one that has run."""
        if self._file:
            self._file.save()
        elif self._output:
            self._draw(self._output, session, feed, feed.paths(subject))
        self.close()
        for role, path in list(self.paths.items())[1:]:
            note(f"the {role}s are in {path}")

    def echo(self) -> None:
        if self._as_json:
            own = {} if self._each else self._described()
            if document := own | self._probes.findings():
                echo_json(document)
            return
        self._probes.echo_findings()
        if not self._each:
            self._answers.echo(self._outputs, self._image_size)
        elif self._output and not self._meaning.top:
            echo(f"Saved the outputs of {self._count:,} run(s) to {self._output}")

    def _begin(self) -> None:
        self._meaning.begin(self._sample.inputs, self._outputs, draws=self._kind == ".png")
        if self._output and self._kind != ".png":
            from tfl_run.outputs import golden, spooling, stacking

            kinds = {".h": golden.Header, ".bin": golden.RawFiles, ".csv": golden.Tables}
            kind = {**kinds, ".jsonl": spooling.Spooled}.get(self._kind, stacking.Stacks)
            self._file = self.enter_context(closing(kind(self._output, has_rows=self._each)))

    def _vectors(self) -> list[Vector]:
        from tfl_run.outputs.spooling import Vector

        inputs, outputs = self._entry.inputs.items(), self._entry.outputs.items()
        found = [("input", *port, value) for port, value in zip(inputs, self._sample.inputs)]
        found += [("output", name, tensor, self._outputs[name]) for name, tensor in outputs]
        if "tensor" in self._roles:
            found += [("tensor", f"{t.index} {t.name}", t, x) for t, x in self._probes.selected()]
        return [Vector(*parts) for parts in found if parts[0] in self._roles]

    def _draw(self, path: Path, session: Session, feed: Feed, input_files: Sequence[Path]) -> None:
        from tfl_run.outputs import drawing, picture, vision

        if not (self._meaning.vision and (port := vision.image_input(self._entry))):
            raise InvalidInput(
                f"{path}: the model is not known to detect or segment things in an image, "
                "so there is nothing to draw; save its outputs as .npz"
            )
        name = list(self._entry.inputs)[port[0]]
        limits = session.settings.limits
        request = Request(session.model, self._entry, limits, feed, lambda text: None, (name,))
        image = drawing.background(input_files, self._sample.inputs[port[0]], request)
        # A photo from a pipe is gone, and the picture is then the input with its letterbox.
        size = self._image_size if image.size == self._image_size else None
        found = self._meaning.sightings(self._outputs, size)
        if isinstance(self._meaning.vision, vision.Segmenter):
            drawing.draw_mask(image, self._meaning.vision.mask(self._outputs), found)
        else:
            likely = picture.likely(self._meaning.vision, found)
            if len(likely) < len(found):
                note(f"drew the {len(likely)} box(es) that score 0.5 or more; --top K draws K")
            drawing.draw_boxes(image, likely)
        drawing.save_png(path, image)

    def _document(self) -> dict[str, Any]:
        place = {"index": self._count, "source": self._sample.place}
        return {"format": LINE_FORMAT, **place, **self._described()}

    def _described(self) -> dict[str, Any]:
        cut = {"truncated": True} if self._sample.is_cut else {}
        return cut | self._answers.describe(self._outputs, self._image_size)

    def _echo_item(self) -> None:
        if self._output and not (self._as_json or self._meaning.top):
            return
        self._progress.make_room()
        if self._as_json:
            echo_json(self._document())
        else:
            self._answers.echo_briefly(self._sample.place, self._outputs, self._image_size)
