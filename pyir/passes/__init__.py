"""The verifier, analyses, the rewrite engine, the passes and pipelines of them."""

from pyir.passes import analysis
from pyir.passes.barriers import barriers
from pyir.passes.cse import cse
from pyir.passes.dce import dce
from pyir.passes.definition import REGISTER_PASS, Pass, get_pass, pass_names
from pyir.passes.expand import expand
from pyir.passes.fold import fold
from pyir.passes.pipeline import Observer, PassStats, Pipeline, Repeat
from pyir.passes.prepare import DEFAULT_PIPELINE
from pyir.passes.rewrite import ERASE, apply_rules, rule
from pyir.passes.simplify import REGISTER_RULE
from pyir.passes.verifier import kernel_check, verify

__all__ = [
    "DEFAULT_PIPELINE",
    "ERASE",
    "REGISTER_PASS",
    "REGISTER_RULE",
    "Observer",
    "Pass",
    "PassStats",
    "Pipeline",
    "Repeat",
    "analysis",
    "apply_rules",
    "barriers",
    "cse",
    "dce",
    "expand",
    "fold",
    "get_pass",
    "kernel_check",
    "pass_names",
    "rule",
    "verify",
]
