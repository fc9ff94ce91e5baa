"""A base class that is empty at run time. `methods.pyi` gives it the spellings, for editors and mypy."""


class SpelledMethods:
    pass
