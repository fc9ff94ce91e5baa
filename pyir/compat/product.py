"""`pyir.helpers.rows.product_kernel`, which is now the library's job."""

import pyir.helpers.rows
from pyir.compat.grouped_product import _Product
from pyir.helpers.rows import Group, Stage
from pyir.targets import Target


def product_kernel(name: str, group: Group, target: Target) -> Stage:
    assert group.product is not None
    library = _Product(group.product)
    (stage,) = library.group_stages(name, group, target, library.choose(None, target, None, False))
    return stage


vars(pyir.helpers.rows)["product_kernel"] = product_kernel
