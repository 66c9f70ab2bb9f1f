"""From a path or bytes to a `Model`: plain files, bundles, C arrays, and files of weights."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, fields
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from tfl_run.caching import cached_property, collector_paused
from tfl_run.errors import InvalidInput, InvalidModel
from tfl_run.limits import Limits
from tfl_run.schema.identify import identify, is_litertlm, is_zip
from tfl_run.schema.located import located
from tfl_run.schema.model import Model
from tfl_run.schema.reader import IDENTIFIER, OpenExternal, parse_model
from tfl_run.schema.snapshot import file_content

if TYPE_CHECKING:
    from pathlib import Path

    from tfl_run.schema.bundle import Member

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview

_LARGEST_PICKLED = 2**30


class StoredModel(Model):
    """A model that knows where it came from. It pickles as what `read_model` found there."""

    path: str | None = None
    member: str | None = None
    external: Mapping[str, memoryview] = field(default_factory=dict, repr=False)
    """The files of weights that it names."""
    limits: Limits = field(default_factory=Limits, repr=False)
    bundle: "Mapping[str, Member]" = field(default_factory=dict, repr=False)
    """All that is in the bundle that it came from, by name."""
    is_as_in_file = False
    """False for bytes, for a pipe, and for a copy with changes."""

    @property
    def contents(self) -> list[memoryview]:
        return [self.content, *self.external.values()]

    @cached_property
    def digest(self) -> str:
        from tfl_run.digests import digest

        return " ".join(map(digest, self.contents))

    @property
    def files(self) -> "list[Path]":
        from pathlib import Path

        if self.path is None:
            return []
        beside = () if self.member else self.external  # a member's weights are in its bundle
        return [Path(self.path), *(Path(self.path).parent / name for name in beside)]

    @property
    def reference(self) -> tuple[Any, ...]:
        """The arguments of `reread`, for a model that came from a file."""
        return self.path, self.member, self.limits, self.digest

    def beside(self, name: str) -> "StoredModel":
        """Another model of its bundle."""
        return _parse_member(self.bundle, name, self.path, self.limits)

    def __reduce__(self) -> tuple[Any, ...]:
        size = len(self.content) + sum(map(len, self.external.values()))
        if self.path and size > _LARGEST_PICKLED:
            return reread, self.reference
        external = {name: bytes(content) for name, content in self.external.items()}
        return _unpickle, (bytes(self.content), external)


def read_model(
    source: ModelSource,
    member: str | None = None,
    limits: Limits | None = None,
    *,
    preferred: str | None = None,
    glance: bool = False,
    lazily: bool = False,
) -> StoredModel:
    """Read a model from bytes or from a file, which may then change without harm.

    `member` names one of a bundle's models, as does a path of the form "BUNDLE:MEMBER". Without
    either, the `preferred` one is taken if it is there. A `glance` is for listing a model and then
    dropping it: a large file is not copied. `lazily` leaves a plain file's tensors and
    operators, and any faults in them, until they are used.
    """
    limits = limits or Limits()
    with _opened(source, member, glance) as (content, path, member):
        if content[4:8] != IDENTIFIER and (members := _members(content, limits)):
            from tfl_run.schema.bundle import choose_member, find_section

            bundle = {part.name: part for part in members}
            if member is None and preferred:
                member = find_section(bundle, preferred)
            return _parse_member(bundle, choose_member(members, member).name, path, limits)
        name = os.fspath(source) if lazily and isinstance(source, str | os.PathLike) else None
        model = _parse(
            content, _beside(path, glance) if path else None, name, path=path, limits=limits
        )
        if member is not None:
            raise InvalidInput(f"this is a single model, not a bundle with a member '{member}'")
        return model


def reread(path: str, member: str | None, limits: Limits, digest: str) -> StoredModel:
    """In another process, the model that a `reference` was taken from."""
    model = read_model(path, member, limits)
    if model.digest != digest:
        raise InvalidModel(f"{path}: the file has changed since the model was loaded from it")
    return model


def bundle_members(path: str, limits: Limits) -> "list[Member]":
    """What is in the bundle at `path`. Nothing, if the path names anything else."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return []
    with _opened(path, None, glance=True) as (content, _, _):
        return _members(content, limits) if _is_bundle(content) else []


def bundle_metadata(path: str, limits: Limits) -> dict[str, Any]:
    """What a bundle says about itself and its language model."""
    from tfl_run.schema.litertlm import Container
    from tfl_run.schema.llm_metadata import describe_llm_metadata

    with _opened(path, None, glance=True) as (content, _, _):
        about = describe_llm_metadata({part.name: part for part in _members(content, limits)})
        if not is_litertlm(content):
            return about
        container = Container(content, limits)
        return {**container.entries, "version": container.version, **about}


@contextmanager
def _opened(
    source: ModelSource, member: str | None, glance: bool
) -> Iterator[tuple[memoryview, str | None, str | None]]:
    """The content, the absolute path and the member. Errors inside are given the file's name."""
    if isinstance(source, bytes | bytearray | memoryview):
        yield memoryview(bytes(source)), None, member  # copies only what could change later
        return
    path = os.fspath(source)
    if member is None and not os.path.exists(path):
        bundle, _, name = path.rpartition(":")
        if os.path.isfile(bundle):
            path, member = bundle, name
    with located(path):
        yield (
            file_content(path, glance),
            path if os.path.isabs(path) else os.path.join(os.getcwd(), path),
            member,
        )


def _is_bundle(content: memoryview) -> bool:
    return is_litertlm(content) or (content[4:8] != IDENTIFIER and is_zip(content))


def _members(content: memoryview, limits: Limits) -> "list[Member]":
    """Of a bundle; or the arrays of C source, as it may define several."""
    from tfl_run.schema.bundle import Member, list_members

    if _is_bundle(content):
        return list_members(content, limits)
    from tfl_run.schema.c_arrays import is_source_text, model_arrays

    if identify(bytes(content[:1024]), "") or not is_source_text(content):
        return []
    arrays = model_arrays(content).items()
    return [Member(name, len(array), True, memoryview(array).toreadonly) for name, array in arrays]


def _parse_member(
    bundle: "Mapping[str, Member]", name: str, path: str | None, limits: Limits
) -> StoredModel:
    from tfl_run.schema.bundle import external_weights

    with located(name):
        content, weights = bundle[name].read(), partial(external_weights, bundle, name)
        return _parse(content, weights, path=path, member=name, limits=limits, bundle=bundle)


def _parse(
    content: memoryview,
    open_external: OpenExternal | None,
    lazily_as: str | None = None,
    **origin: Any,
) -> StoredModel:
    if content[4:8] != IDENTIFIER:
        if diagnosis := identify(bytes(content[:1024]), "a .tflite model"):
            raise InvalidModel(diagnosis)
        if len(content) < 8:
            raise InvalidModel(f"the file is truncated: it has only {len(content)} bytes")
    external: dict[str, memoryview] = {}

    def open_once(name: str) -> memoryview:
        if open_external and name not in external:
            external[name] = open_external(name)
        return external[name]

    with collector_paused():
        model = parse_model(content, open_once if open_external else None, lazily_as)
    parts = {part.name: getattr(model, part.name) for part in fields(model)}
    stored = StoredModel(**parts, external=external, **origin)
    vars(stored)["is_as_in_file"] = bool(stored.path and os.path.isfile(stored.path))
    return stored


def _beside(model_path: str, glance: bool) -> OpenExternal:
    def open_external(name: str) -> memoryview:
        with located(f"its file of weights {name!r}"):
            if "\0" in name:
                raise InvalidModel("is no file name")
            folder = os.path.realpath(os.path.dirname(model_path))
            path = os.path.realpath(os.path.join(folder, name))
            if not path.startswith(os.path.join(folder, "")):
                raise InvalidModel("lies outside the model's folder")
            if not os.path.isfile(path):  # opening a pipe would wait for ever
                raise InvalidModel("is missing from the model's folder")
            return file_content(path, glance)

    return open_external


def _unpickle(content: bytes, external: dict[str, bytes]) -> StoredModel:
    return _parse(memoryview(content), lambda name: memoryview(external[name]))
