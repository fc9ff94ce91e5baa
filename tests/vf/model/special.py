"""The special-purpose registers, and address registers."""

import numpy as np

from .registers import Mask


class SpecialRegisters:
    def __init__(self):
        self.offset, self.squeezed, self.vector_mask = 0, 0, 2**128 - 1


def ClearSpr(spr):
    spr.offset = 0


def GetSpr(spr):
    return spr.offset


def SetMaskSpr(spr, high, low):
    spr.vector_mask = int(high) % 2**64 * 2**64 + int(low) % 2**64


def GetMaskSpr(spr, *, width="B32"):
    nbytes = {"B32": 4, "B16": 2}[width]
    return Mask().assign(np.repeat([spr.vector_mask >> lane & 1 for lane in range(256 // nbytes)], nbytes))


def CreateAddrReg(*terms):
    return sum(int(index) * int(stride) for index, stride in zip(terms[::2], terms[1::2], strict=True))
