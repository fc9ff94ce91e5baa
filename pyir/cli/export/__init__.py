"""`pyir export`: code objects, and a C header that loads and launches them."""

from pyir.cli.export.header import files_of as files_of
