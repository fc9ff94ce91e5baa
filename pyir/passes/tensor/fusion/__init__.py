"""Fusion: which tensor ops share a kernel, and the nest of each such group."""

from pyir.passes.tensor.fusion.groups import Group as Group
from pyir.passes.tensor.fusion.groups import fused_groups as fused_groups
from pyir.passes.tensor.fusion.groups import groups_of as groups_of
from pyir.passes.tensor.fusion.groups import number_groups as number_groups
