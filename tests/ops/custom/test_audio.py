import numpy as np
import pytest

from support.differential import differential, run
from support.models import const, fed, one_op, out
from tfl_run.errors import KernelError
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32


@differential("AudioSpectrogram")
def test_spectrogram(draw, name):
    audio = draw.values(FLOAT32, (draw.choice(1, 9, 64, 700), draw.integer(1, 3)), -1, 1)
    options = {
        "window_size": draw.choice(2, 8, 11, 64, 480),
        "stride": draw.choice(1, 3, 20, 160),
        "magnitude_squared": draw.chance(),
    }
    return one_op(name, [fed(audio)], [out(FLOAT32)], Options.custom(options))


def mfcc(spectrogram, rate, lowest=20, highest=4000, bands=40, coefficients=13):
    options = {
        "lower_frequency_limit": lowest,
        "upper_frequency_limit": highest,
        "filterbank_channel_count": bands,
        "dct_coefficient_count": coefficients,
    }
    return one_op("Mfcc", [fed(spectrogram), rate], [out(FLOAT32)], Options.custom(options))


@differential("Mfcc")
def test_mfcc(draw, name):
    shape = (*draw.shape(2, 2), draw.choice(2, 9, 257, 513))
    spectrogram = draw.values(FLOAT32, shape, 0, draw.choice(0, 1e-3, 100))
    rate = draw.choice(8000, 16000, 22050)
    bands = draw.choice(1, 10, 40)
    return mfcc(
        spectrogram,
        draw.fed_or_const(np.full(draw.choice((), (1,)), rate, np.int32)),
        draw.choice(0, 20.0, 125.7),
        draw.choice(3800.5, 4000.0, rate // 2),
        bands,
        draw.integer(1, bands),
    )


@pytest.mark.parametrize("rate", [0, 4000])
def test_mfcc_refuses_a_rate_below_its_range(rate):
    with pytest.raises(KernelError, match=f"sample rate {rate} in 't1' is too low for 4000 Hz"):
        run(mfcc(np.ones((1, 1, 257), np.float32), const(np.int32(rate))))
