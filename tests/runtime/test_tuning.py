"""What `pyir.autotune` hands to the driver. To the mock, a launch takes as long as its grid has threads."""

import ctypes

import numpy as np
import pytest

import pyir
from pyir import F32
from pyir.runtime.launcher import Launcher


def step(p, out, *, N, WORDS=1):
    b = pyir.builder()
    cells = b.smem_alloc(F32, [WORDS])
    b.smem_store(cells, [b.thread_id_x()], p[0])
    b.sync()
    out[N] = b.smem_load(cells, 0)


CHOICES = [{"N": 1, "waves": 1}, {"N": 8, "waves": 2}, {"N": 2, "waves": 4}]


def blocks(choice):
    return 8 // choice["N"]


@pytest.fixture
def seen(monkeypatch):
    """Each launch does out = 2p + 1 on two elements, and notes p as it found it."""
    queue, found = Launcher.queue, []

    def run(self, grid, words, stream):
        queue(self, grid, words, stream)
        p, out = (np.ctypeslib.as_array((ctypes.c_float * 2).from_address(words[i])) for i in (0, 2))
        found.append((p.tolist(), words[2] - words[0]))
        out[:] = 2 * p + 1

    monkeypatch.setattr(Launcher, "queue", run)
    return found


def test_the_fastest_runs_once_on_the_callers_arrays(mock, mock_torch, seen, monkeypatch):
    tuned, p = pyir.autotune(CHOICES)(pyir.kernel(step)), mock_torch.tensor([1.0, 2.0])
    tuned(p, p, grid=blocks)
    assert p.tolist() == [3, 5]
    assert len(seen) > 3 * len(CHOICES) and all(each == ([1, 2], 0) for each in seen)
    assert (mock.last_launch()[0][0], mock["live_events"]) == (1, 0)
    tuning = tuned.tune(p, p, grid=blocks)
    wave = pyir.TARGETS[mock.target].wave_size
    assert [trial.seconds for trial in tuning.trials] == pytest.approx([8e-6 * wave, 2e-6 * wave, 16e-6 * wave])
    assert tuning.best == CHOICES[1] and str(tuning).splitlines()[1] == f"* N=8, waves=2: {2 * wave}.0 µs"
    assert tuned.lower(p, p).kernels[0].waves == 2
    monkeypatch.setattr("pyir.frontend.kernel.autotune.Call", None)  # a repeated call binds no arguments
    tuned(p, p, grid=blocks)
    assert (p.tolist(), mock.last_launch()[0][3]) == ([7, 11], 2 * wave)


def test_copies_overlap_as_the_arrays_do(mock_torch, seen):
    x = mock_torch.tensor([1.0, 2.0, 0.0])
    pyir.autotune(CHOICES[:1])(pyir.kernel(step))(x[:2], x[1:], grid=1)
    assert x.tolist() == [1, 3, 5] and all(each == ([1, 2], 4) for each in seen)


def test_host_arrays(mock, seen):
    p = np.array([1, 2], np.float32)
    pyir.autotune(CHOICES)(pyir.kernel(step))(p, p, grid=blocks, device=mock.kind)
    assert p.tolist() == [3, 5]


@pytest.mark.parametrize(
    ("key", "expected"), [(None, [True, False, False, True]), (lambda p, out: len(p) % 2, [True, False, True, False])]
)
def test_what_is_remembered(key, expected, mock_torch, seen):
    tuned, was_timed = pyir.autotune(CHOICES[:1], key=key)(pyir.kernel(step)), []
    for size in (8, 8, 5, 9):
        seen.clear()
        tuned(p := mock_torch.ones(size), out=p, grid=1)
        was_timed.append(len(seen) > 1)
    assert was_timed == expected


def test_a_choice_that_this_gpu_has_no_room_for(mock, seen):
    mock["lds_bytes"] = 1024
    p = np.array([1, 2], np.float32)
    with pytest.warns(pyir.TuningWarning, match="WORDS=512: skipped, .* needs 2048 bytes of LDS"):
        pyir.autotune([{"WORDS": 512}, {"WORDS": 256}])(pyir.kernel(step))(p, p, grid=1, N=1, device=mock.kind)
    assert p.tolist() == [3, 5]


def test_a_capture_takes_the_first_choice_and_remembers_nothing(mock, mock_torch):
    tuned, p = pyir.autotune(CHOICES)(pyir.kernel(step)), mock_torch.ones(2)
    for capturing, grid in [(0xA00000000, 8), (0, 1)]:
        mock["capturing"] = capturing
        tuned(p, p, grid=blocks)
        assert (mock.last_launch()[0][0], mock["capture_is_ruined"]) == (grid, 0)
