"""The test kit. Only `pyir.testing.strategies` needs hypothesis, and only the plugin needs pytest."""

from pyir.runtime.results import CompareResults
from pyir.testing.asserts import (
    assert_agrees,
    assert_preserves,
    assert_rejects,
    assert_round_trips,
    assert_same_ir,
    assert_verifies,
)
from pyir.testing.files import check_file
from pyir.testing.ops import NotCheckable, OpReport, check_op

__all__ = [
    "CompareResults",
    "NotCheckable",
    "OpReport",
    "assert_agrees",
    "assert_preserves",
    "assert_rejects",
    "assert_round_trips",
    "assert_same_ir",
    "assert_verifies",
    "check_file",
    "check_op",
]
