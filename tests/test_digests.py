import threading

import numpy as np
import pytest

from tfl_run.digests import digest
from tfl_run.parallel import shared_out


@pytest.mark.parametrize("size", [100, 2**22, 2**22 + 1, 9 * 2**20])
def test_every_part_of_a_content_counts_in_its_place(size):
    content = np.zeros(size, np.uint8)
    names = [digest(content), digest(content[1:])]
    for place in {0, size // 2, min(2**21, size - 2), size - 1}:
        content[place] = 1
        names.append(digest(content))
        content[place] = 0
    assert len({*names}) == len(names)
    assert digest(content.tobytes()) == names[0]


def test_results_come_in_order_even_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    assert shared_out(lambda item, _: -item, range(50)) == [*range(0, -50, -1)]
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert shared_out(lambda item, _: -item, range(50)) == [*range(0, -50, -1)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        shared_out(lambda item, _: 1 / (item - 20), range(50))
