"""Random programs of all the tile ops. tools/sweep.py runs more."""

import warnings
import zlib

import pytest

import pyir
from pyir.testing import assert_round_trips
from tests.targets import KINDS_OF_TARGET
from tests.tile.functions import Function
from tests.tile.programs import Program

PASSES = [
    "tile-decompose",
    "tile-accesses",
    "tile-layouts",
    "tile-lds{window_bytes=256}",
    "tile-barriers",
    "tile-lower",
]


@pytest.mark.parametrize("number", range(2))
def test_agrees_with_numpy(each_target, number):
    seed = zlib.crc32(f"{each_target.target} {number}".encode())
    Program(seed, each_target.target, steps=4).check(each_target.launch)


@pytest.mark.filterwarnings("ignore::pyir.SpillWarning")
def test_products_in_loops_agree_with_numpy(each_target):
    seed = zlib.crc32(f"{each_target.target} 0".encode())
    Function(seed).check(**each_target.options, pipeline=each_target.pipeline)


@pytest.mark.parametrize("step", [name for name in dir(Program) if name.startswith("step_")])
def test_each_kind_of_step_agrees_with_numpy(one_device, step):
    Program(zlib.crc32(step.encode()), one_device.target, steps=2, only=step).check(one_device.launch)


@pytest.mark.parametrize(("seed", "target"), list(enumerate(KINDS_OF_TARGET)))
def test_prints_parses_and_verifies_after_each_pass_and_compiles(seed, target):
    program = Program(seed, pyir.TARGETS[target], steps=2)
    for name in PASSES:
        program.kernel = assert_round_trips(program.kernel)
        pyir.Pipeline(name).run(program.kernel, target, verify_each=True)
    assert "tile." not in str(assert_round_trips(program.kernel))
    program.check(lambda *args: pyir.launch(*args, device="sim", target=target))
    with warnings.catch_warnings(action="ignore", category=pyir.SpillWarning):
        binary = pyir.compile(program.kernel, target)
    assert binary.symbol.encode() in binary.image
