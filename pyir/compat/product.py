"""`pyir.helpers.rows.product_kernel`, which is now the library's job."""

import pyir.helpers.rows
from pyir.helpers.rows import Group, Stage
from pyir.passes.tensor.lower import LibraryKernel
from pyir.targets import Target


def product_kernel(name: str, group: Group, target: Target) -> Stage:
    library = LibraryKernel.of(group.product)
    assert library is not None
    (stage,) = library.stages(name, group, target, library.choose(target, None, False))
    return stage


vars(pyir.helpers.rows)["product_kernel"] = product_kernel
