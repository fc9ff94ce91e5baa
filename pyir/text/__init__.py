"""The text form."""

from pyir.text.files import load, save
from pyir.text.parser import parse
from pyir.text.printer import FORMAT_VERSION, to_text

__all__ = ["FORMAT_VERSION", "load", "parse", "save", "to_text"]
