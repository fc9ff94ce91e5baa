"""`pyir view`: a kernel's way through the compiler, as one HTML page."""

from pyir.cli.view.page import render_page

__all__ = ["render_page"]
