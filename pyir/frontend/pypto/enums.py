"""PyPTO's enumerations. A member's name is the string that the VF op takes."""

from enum import Enum, auto


class BinType(Enum):
    BIN0 = auto()
    BIN1 = auto()


class CastLayout(Enum):
    ZERO = auto()
    ONE = auto()
    TWO = auto()
    THREE = auto()


class DataCopyMode(Enum):
    NORM = auto()
    DATA_BLOCK_LOAD = auto()
    DATA_BLOCK_COPY = auto()


class DuplicatePos(Enum):
    LOWEST = auto()
    HIGHEST = auto()


class HistType(Enum):
    ACCUMULATE = auto()
    FREQUENCY = auto()


class IndexOrder(Enum):
    INCREASE_ORDER = auto()
    DECREASE_ORDER = auto()


class LoadDist(Enum):
    NORM = auto()
    BLK = auto()
    UNPK4 = auto()
    BRC = auto()
    BRC_B8 = auto()
    BRC_B16 = auto()
    BRC_B32 = auto()
    US = auto()
    US_B8 = auto()
    US_B16 = auto()
    DS = auto()
    DS_B8 = auto()
    DS_B16 = auto()
    UNPK = auto()
    UNPK_B8 = auto()
    UNPK_B16 = auto()
    UNPK_B32 = auto()
    E2B = auto()
    E2B_B16 = auto()
    E2B_B32 = auto()
    DINTLV_B8 = auto()
    DINTLV_B16 = auto()
    DINTLV_B32 = auto()


class MaskPattern(Enum):
    ALL = auto()
    ALLF = auto()
    H = auto()
    Q = auto()
    M3 = auto()
    M4 = auto()
    VL1 = auto()
    VL2 = auto()
    VL3 = auto()
    VL4 = auto()
    VL8 = auto()
    VL16 = auto()
    VL32 = auto()
    VL64 = auto()
    VL128 = auto()


class MaskWidth(Enum):
    B32 = auto()
    B16 = auto()


class MemBarMode(Enum):
    VST_VLD = auto()
    VLD_VST = auto()
    VST_VST = auto()
    VST_LD = auto()
    VST_ST = auto()
    VLD_ST = auto()
    ST_VLD = auto()
    ST_VST = auto()
    LD_VST = auto()
    VV_ALL = auto()
    VS_ALL = auto()
    SV_ALL = auto()


class MergeMode(Enum):
    ZEROING = auto()
    MERGING = auto()


class PackPart(Enum):
    LOWER = auto()
    UPPER = auto()


class SaturateMode(Enum):
    OFF = auto()
    ON = auto()


class SqueezeMode(Enum):
    NO_STORE_REG = auto()
    STORE_REG = auto()


class StoreDist(Enum):
    NORM = auto()
    NORM_B16 = auto()
    FIRST_ELEMENT = auto()
    PACK = auto()
    PACK4 = auto()
    INTLV = auto()
    INTLV_B32 = auto()


class VFRoundMode(Enum):
    CAST_RINT = auto()
    CAST_ROUND = auto()
    CAST_FLOOR = auto()
    CAST_CEIL = auto()
    CAST_TRUNC = auto()
    CAST_ODD = auto()
    CAST_HYBRID = auto()
