"""Labelled phrases from the translation catalogues of Django and Wagtail."""

import gettext
import importlib.util
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

PACKAGES = ("django", "wagtail")
LANGUAGES = (
    "en", "fr", "de", "es", "it", "pt", "nl", "sv", "fi", "pl", "cs", "hu", "ro", "tr", "ru", "uk",
    "el", "ar",
)  # fmt: skip
SHORTEST = 15  # characters
HELD_OUT_ONE_IN = 10

Phrase = tuple[str, int]  # the text, and its language's place in LANGUAGES

_MARKUP = re.compile(r"%\(\w+\)\w|%\w|\{\w*\}|<[^>]*>|&\w+;|https?://\S+")


def load() -> tuple[list[Phrase], list[Phrase]]:
    """Training and held-out phrases. All translations of a message fall on the same side."""
    training: set[Phrase] = set()
    held_out: set[Phrase] = set()
    for label, language in enumerate(LANGUAGES[1:], start=1):
        for english, translated in _messages(language):
            side = training if zlib.crc32(english.encode()) % HELD_OUT_ONE_IN else held_out
            if translated != english:
                side.update({(_plain(english), 0), (_plain(translated), label)})
    held_out -= training
    return _long_enough(training), _long_enough(held_out)


def _messages(language: str) -> Iterator[tuple[str, str]]:
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise SystemExit(f"{package} is not installed; see models/README.md")
        folder = Path(spec.origin).parent
        locale = "pt_BR" if language == "pt" else language
        for path in sorted(folder.glob(f"**/locale/{locale}/LC_MESSAGES/*.mo")):
            with path.open("rb") as file:
                catalogue = vars(gettext.GNUTranslations(file))["_catalog"]
            for key, translated in catalogue.items():
                if key and isinstance(key, str):  # neither the header nor a plural form
                    yield key.rpartition("\x04")[2], translated


def _plain(message: str) -> str:
    return " ".join(_MARKUP.sub(" ", message).split())


def _long_enough(phrases: set[Phrase]) -> list[Phrase]:
    return sorted(phrase for phrase in phrases if len(phrase[0]) >= SHORTEST)
