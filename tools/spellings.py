"""Writes what is made from the table of spellings: their typing stubs, and the list of rocke's calls."""

import functools
import inspect
import re
import sys

from pyir.helpers.spellings.catalog import SPELLINGS

ALIASES = ("Index", "Operand")  # in pyir.helpers.presets


def own_signature(function):
    """Without the builder, and without what the table fills in."""
    plain, fixed = (function.func, function.keywords) if isinstance(function, functools.partial) else (function, {})
    signature = inspect.signature(plain)
    kept = [parameter for parameter in signature.parameters.values() if parameter.name not in fixed]
    return plain, signature.replace(parameters=kept[1:])


class Verbatim(str):
    __repr__ = str.__str__


def stubs(notice):
    imports, lines = set(), []
    for name, entry in sorted(SPELLINGS.items()):
        function, signature = own_signature(entry)
        parameters = [
            p.replace(annotation=Verbatim(p.annotation), default=p.empty if p.default is p.empty else Verbatim("..."))
            for p in signature.parameters.values()
        ]
        result, scope = Verbatim(signature.return_annotation), vars(sys.modules[function.__module__])
        for word in re.findall(r"\b[A-Z]\w+", " ".join([result, *[p.annotation for p in parameters]])):
            home = "pyir.helpers.presets" if word in ALIASES else getattr(scope.get(word), "__module__", None)
            imports |= {f"from {home} import {word}"} if home else set()
        written = str(signature.replace(parameters=parameters, return_annotation=result))
        lines.append(f"    def {name}(self{', ' * bool(parameters)}{written[1:]}:")
        lines.append(f'        """{function.__doc__}"""')
    head = [f"# {notice}", "# fmt: off", "# ruff: noqa", *sorted(imports), "", "class SpelledMethods:"]
    return "\n".join([*head, *lines, ""])
