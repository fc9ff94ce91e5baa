"""Every spelling. Importing a family enters it in the table."""

from pyir.helpers.spellings import (  # noqa: F401
    arithmetic,
    atomics,
    buffers,
    control,
    conversions,
    lanes,
    lds_copies,
    matrix,
    memory,
    scheduling,
    vectors,
)
from pyir.helpers.spellings.table import SPELLINGS as SPELLINGS
