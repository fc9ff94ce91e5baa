"""The verifier, analyses, the rewrite engine, the passes and pipelines of them."""

from pyir.passes import analysis, memref, tile, vector  # noqa: F401
from pyir.passes.arith import fma
from pyir.passes.barriers import barriers
from pyir.passes.cse import cse
from pyir.passes.dce import dce
from pyir.passes.definition import REGISTER_PASS, Pass, get_pass, pass_names
from pyir.passes.expand import expand
from pyir.passes.fold import fold
from pyir.passes.forward import forward
from pyir.passes.inline import inline
from pyir.passes.licm import licm
from pyir.passes.lockstep import lockstep
from pyir.passes.observers import Observer, PassStats
from pyir.passes.pipeline import Pipeline, Repeat
from pyir.passes.prepare import DEFAULT_PIPELINE
from pyir.passes.rewrite import ERASE, apply_rules, rule
from pyir.passes.share_lds import share_lds
from pyir.passes.simplify import REGISTER_RULE
from pyir.passes.tensor.buffers import reuse_buffers
from pyir.passes.tensor.fuse import fuse
from pyir.passes.tensor.lower import lower_tensors, outline_kernels
from pyir.passes.tensor.open import expand_tensors
from pyir.passes.tensor.overlap import overlap_launches
from pyir.passes.unroll import unroll
from pyir.passes.vectorize import vectorize
from pyir.passes.verifier import kernel_check, verify
from pyir.passes.vf import vf_fuse, vf_lower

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
    "expand_tensors",
    "fma",
    "fold",
    "forward",
    "fuse",
    "get_pass",
    "inline",
    "kernel_check",
    "licm",
    "lockstep",
    "lower_tensors",
    "outline_kernels",
    "overlap_launches",
    "pass_names",
    "reuse_buffers",
    "rule",
    "share_lds",
    "unroll",
    "vectorize",
    "verify",
    "vf_fuse",
    "vf_lower",
]
