"""A program on the mock driver, whose every kernel counts up: one by one at first, then as a graph."""

import gc
import threading
import warnings

import numpy as np
import pytest

import pyir
from pyir.frontend.programs import Source, routine_of
from pyir.frontend.routine import Place
from pyir.runtime import replay
from pyir.runtime.driver import open_device
from pyir.runtime.executables import Executables

STREAM, LAUNCHES = "a00000000", 10
KERNEL = """pyir 1
kernel "up" block_size=1 {
  param %x : ptr<f32> readonly
  param %y : ptr<f32> writeonly
  %i = gpu.block_id()
  %old = memref.load(%x, %i, type=f32)
  %new = arith.fadd(%old, 1.0)
  memref.store(%y, %i, %new)
}
"""


def chain(passes="reuse-buffers"):
    """x + 9, and y + 1, whose length is a size of its own."""
    lines = ['program "chain" {', 'param %t0 : tensor<f32, ["n"]>', 'param %y : tensor<f32, ["m"]>']
    for made, read, size in [*[(f"t{i + 1}", f"t{i}", "n") for i in range(LAUNCHES - 1)], ("z", "y", "m")]:
        lines.append(f'%{made} = host.alloc(type=tensor<f32, ["{size}"]>)')
        lines.append(f'host.launch(%{read}, %{made}, kernel=@"up", grid=["{size}", 1, 1])')
    program = pyir.parse(KERNEL + "\n".join([*lines, f"host.return(%t{LAUNCHES - 1}, %z)", "}"]))
    pyir.Pipeline(passes).run(program, "sm_90", verify_each=True)
    return program


@pytest.fixture
def prepare(mock, mock_torch):
    mock["counts_up"] = 1

    def prepare(x, y, program=None):
        place = Place.of([x, y], None, None)
        sizes, executables = {"n": len(x), "m": len(y)}, Executables(place.gpu, place.target)
        return routine_of(program or chain(), [Source(0), Source(1)], sizes, [x, y], place, executables)

    return prepare


def check(routine, x, y):
    first, second = results = routine.run([x, y])
    assert (first.tolist(), second.tolist()) == ((x + 9).tolist(), (y + 1).tolist())
    return results


def test_a_repeated_call_is_one_graph_in_which_only_what_moved_is_changed(mock, mock_torch, prepare):
    x, y = mock_torch.arange(5.0), mock_torch.arange(3.0)
    routine = prepare(x, y)
    kept = [check(routine, x, y)]
    assert mock.events() == [f"launch on {STREAM}"] * LAUNCHES
    kept.append(check(routine, x, y))
    assert mock.events() == [f"graph on {STREAM}"]
    kept.append(check(routine, x * 2, y))
    assert sorted(mock.events()) == ["change 0", "change 8", "change 9", f"graph on {STREAM}"]
    assert [first[4] for first, _ in kept] == [13, 13, 17]
    assert mock["live_modules"] == 1


def test_other_sizes_keep_the_graph_and_one_with_an_empty_launch_gets_its_own(mock, mock_torch, prepare):
    x, y = mock_torch.arange(5.0), mock_torch.arange(3.0)
    routine = prepare(x, y)
    kept = [check(routine, x, y), check(routine, x, y), mock.events()]
    kept.append(check(routine.resized({"n": 5, "m": 700}), x, mock_torch.arange(700.0)))
    assert sorted(mock.events()) == ["change 8", "change 9", f"graph on {STREAM}"]
    kept += [check(routine.resized({"n": 5, "m": 0}), x, y[:0]) for _ in range(3)]
    launched = [f"launch on {STREAM}"] * (LAUNCHES - 1)
    assert mock.events() == [*launched, f"graph on {STREAM}", "change 8", f"graph on {STREAM}"]
    longer, x = routine.resized({"n": 9000, "m": 3}), mock_torch.arange(9000.0)
    check(longer, x, y)
    assert mock.events()[LAUNCHES:] == [f"graph on {STREAM}"] and mock["live_graphs"] == 4
    with pytest.raises(pyir.LaunchError, match=r"the grid's x size must be from 0 to \d+, got 1099511627776"):
        routine.resized({"n": 2**40, "m": 3})


def test_under_the_users_capture_each_kernel_is_launched(mock, mock_torch, prepare):
    x = mock_torch.arange(5.0)
    routine = prepare(x, x)
    check(routine, x, x), check(routine, x, x), mock.events()
    mock["capturing"] = int(STREAM, 16)
    check(routine, x, x)
    assert mock.events() == [f"launch on {STREAM}"] * LAUNCHES

    mock["capturing"] = 0xB00000000  # another thread's, during which a graph is dropped and another is built
    del routine
    gc.collect()
    routine = prepare(x, x)
    check(routine, x, x), check(routine, x, x)
    assert mock.events()[-1] == f"graph on {STREAM}"
    assert (mock["capture_is_ruined"], mock["live_graphs"]) == (0, 2)


@pytest.mark.parametrize("streams", [1, 4])
def test_threads_and_streams_do_not_share_temporaries(mock, mock_torch, prepare, monkeypatch, streams):
    own, right = threading.local(), []
    routine = prepare(mock_torch.zeros(2000), mock_torch.zeros(1))
    monkeypatch.setattr(mock_torch._C, "_cuda_getCurrentRawStream", lambda ordinal: own.stream)

    def work(number):
        own.stream, x = 0xA00000000 + number % streams, mock_torch.full((2000,), 100.0 * number)
        right.append(all((routine.run([x, x[:1]])[0] == x + 9).all() for _ in range(50)))

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert right == [True] * 4


def test_kernels_that_wait_for_the_last_launch_start_early(mock, mock_torch, prepare):
    x, program = mock_torch.arange(5.0), chain("")
    pyir.Pipeline("overlap-launches,overlap-launches").run(program, mock.target)
    routine = prepare(x, x, program)
    check(routine, x, x), mock.events(), check(routine, x, x)
    early = [f"{number} starts early" for number in range(1, LAUNCHES) if mock.kind == "cuda"]
    assert mock.events() == [*early, f"graph on {STREAM}"]
    assert str(program).count("nvvm.await_launch") == (mock.kind == "cuda")


def test_a_kernel_that_starts_early_takes_no_array_for_constant():
    early = KERNEL.replace("readonly", "noalias readonly").replace("  %i =", "  nvvm.await_launch()\n  %i =")
    late = early.replace("  nvvm.await_launch()\n", "").replace("  %new", "  nvvm.await_launch()\n  %new")
    assert ["ld.global.nc" in pyir.compile(pyir.parse(text), "sm_90").ptx for text in (early, late)] == [False, True]


def test_a_graph_that_has_been_changed_very_often_is_built_anew(mock, mock_torch, prepare, monkeypatch):
    monkeypatch.setattr(replay, "_CHANGES_IN_A_LIFE", 5)
    x, kept, changed = mock_torch.arange(5.0), [], []
    routine = prepare(x, x)
    for _ in range(12):
        kept.append(check(routine, x, x))
        changed.append(sum(event.startswith("change") for event in mock.events()))
    assert changed == [0, 0, 2, 2, 2, 0, 2, 2, 2, 0, 2, 2]
    assert mock["live_graphs"] == 4  # the last but one is destroyed when the next is built


def test_a_jit_function_writes_its_arguments_and_warns_at_the_users_line(mock, mock_torch):
    @pyir.jit(fuse=False)
    def step(total, x):
        total[...] += ((x * x).sum(0) + 1) * 2

    mock["local_bytes"], total, x = 8 * (mock.kind == "cuda"), mock_torch.zeros(4), mock_torch.zeros(3, 4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        step(total, x), mock.events(), step(total, x)
    assert {warning.filename for warning in caught} == ({__file__} if mock.kind == "cuda" else set())
    assert mock.events()[-1] == f"graph on {STREAM}" and (total._version, x._version) == (2, 0)


def test_a_graph_on_a_gpu_takes_changes_while_earlier_launches_are_queued(one_device):
    if one_device.name == "sim":
        pytest.skip("needs a GPU")
    gpu, length, calls = open_device(one_device.name), 4, 6
    program = chain("")
    pyir.Pipeline("overlap-launches").run(program, one_device.target)
    launcher = Executables(gpu, one_device.target).launcher(program.launched[0])
    # The words are the addresses of five arrays, and a grid.
    launches = replay.Launches([(launcher, [step, step + 1], [5, 6, 6]) for step in range(4)])
    rows = np.zeros((2 * calls + 3, length), np.float32)
    rows[:calls] = np.arange(calls)[:, None] * 10
    start = gpu.allocate(rows.nbytes)
    gpu.upload(start, rows)
    for call in range(calls):
        places = [call, *range(2 * calls, 2 * calls + 3), calls + call]
        launches.replay_on(0).queue(launches, [*[start + 4 * length * row for row in places], 1 + call % length, 1])
    gpu.synchronize()
    gpu.download(rows, start)
    gpu.free(start)
    expected = [[(10 * call + 4) * (column <= call % length) for column in range(length)] for call in range(calls)]
    assert rows[calls : 2 * calls].tolist() == expected
