"""Instructions that move rows of LDS to or from a wave's registers, and deal their elements out among its lanes."""

from __future__ import annotations

import functools
import itertools

import attrs

from pyir.index.layout import bits_below
from pyir.targets.matrix import Fragment
from pyir.targets.target import Target


@attrs.frozen
class Transfer:
    """Lane l gives the address of row l of a matrix, and `held` says which lane and slot has each element of that.

    The op takes a buffer, an index, the vector if it `stores`, and `options`.
    """

    op: str
    feature: str
    nbytes: int
    """Of one element."""
    held: Fragment
    stores: bool = False
    options: tuple[tuple[str, int], ...] = ()

    @property
    def width(self) -> int:
        """The elements of a row."""
        return self.held.shape[1]


def _rows(*steps: int) -> tuple[tuple[int, int], ...]:
    return tuple((step, 0) for step in steps)


def _columns(*steps: int) -> tuple[tuple[int, int], ...]:
    return tuple((0, step) for step in steps)


def _matrices(nbytes: int, count: int, transposed: bool) -> list[Transfer]:
    word, further = 4 // nbytes, _rows(*[8 * bit for bit in bits_below(count)])
    if transposed:
        held = Fragment(_rows(2, 4) + _columns(1, 2, 4), _rows(1) + further)
    else:
        held = Fragment(_columns(word, 2 * word) + _rows(1, 2, 4), _columns(*bits_below(word)) + further)
    option = ("transposed", transposed)
    return [
        Transfer("nvvm.ldmatrix", "nvidia", nbytes, held, options=(("count", count), option)),
        Transfer("nvvm.stmatrix", "stmatrix", nbytes, held, stores=True, options=(option,)),
    ]


# One plain matrix is no more than an ordinary access gives.
_FORMS = [*itertools.product((1, 2, 4), (4, 2), [False]), *itertools.product([2], (4, 2, 1), [True])]
TRANSFERS = (
    *[transfer for form in _FORMS for transfer in _matrices(*form)],
    Transfer("amdgcn.ds_read_tr", "cdna4", 2, Fragment(_columns(1, 2) + _rows(1, 2, 16, 32), _rows(4, 8))),
    Transfer("amdgcn.ds_read_tr", "cdna4", 1, Fragment(_columns(1, 2, 4) + _rows(1, 16, 32), _rows(2, 4, 8))),
)


@functools.lru_cache(maxsize=256)
def transfers_for(target: Target, nbytes: int, *, stores: bool) -> tuple[Transfer, ...]:
    """Those that move most come first."""
    fitting = [one for one in TRANSFERS if target.has(one.feature) and (one.nbytes, one.stores) == (nbytes, stores)]
    return tuple(sorted(fitting, key=lambda one: -one.held.slots))
