"""Every spelling. Importing a family enters it in the table."""

from pyir.helpers.spellings import arithmetic, control, conversions, vectors  # noqa: F401
from pyir.helpers.spellings.table import SPELLINGS as SPELLINGS
