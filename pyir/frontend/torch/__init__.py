"""The back end of `torch.compile`. Only `pyir.torch` imports it, so torch stays optional.

    an aten graph --split--> formulas, and ops left to torch --> a Python function that calls them in turn

An op is lowered by its entry in the table, or else through torch's decomposition of it. A view needs neither.
"""
