"""A sentence through the language detector, beside the `mediapipe` package."""

import importlib.util
import json
import zipfile
from collections.abc import Iterator
from functools import partial

from measuring import SHARED, best_times, print_table

import tfl_run

MODEL = SHARED / "models" / "mediapipe_language_detector.tflite"
LANGUAGES = ("en", "ru", "ja")  # one, two and three bytes a letter


def print_language(backend: str, rounds: int) -> None:
    if importlib.util.find_spec("mediapipe") is None:
        print("\nThe language detector is left out; it needs: pip install mediapipe")
        return
    from mediapipe.tasks.python import BaseOptions, text

    with zipfile.ZipFile(MODEL) as packed:
        labels = packed.read("labels.txt").decode().split()
    cases = json.loads(MODEL.with_suffix(".json").read_bytes())
    ours = tfl_run.load(MODEL, backend=backend)

    def rows(theirs: text.LanguageDetector) -> Iterator[list[str]]:
        for language in LANGUAGES:
            sentence = next(case["text"] for case in cases if next(iter(case["top"])) == language)
            (scores,) = ours.run(sentence).values()
            best = theirs.detect(sentence).detections[0]
            if abs(scores[0, labels.index(best.language_code)] - best.probability) > 1e-3:
                raise RuntimeError(f"the scores differ for {sentence!r}")
            calls = {
                "ours": partial(ours.run, sentence),
                "theirs": partial(theirs.detect, sentence),
            }
            own, other = best_times(calls, rounds * 10).values()
            times = f"{own * 1e6:.0f}", f"{other * 1e6:.0f}", f"{own / other:.2f}"
            yield [f"{language}, {len(sentence)} characters", *times]

    options = text.LanguageDetectorOptions(BaseOptions(model_asset_path=str(MODEL)))
    with text.LanguageDetector.create_from_options(options) as detector:
        header = ["Sentence", "tfl-run, µs", "MediaPipe", "ratio"]
        print_table("The language detector", header, rows(detector))
