"""A base class that is empty at run time. `methods.pyi` gives it the registry's methods, for editors and mypy."""


class OpMethods:
    pass
