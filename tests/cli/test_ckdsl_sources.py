"""Every command takes rocke's text form."""

from pathlib import Path

import numpy as np

CENTRE = Path(__file__).parents[1] / "text" / "centre.ckir"


def test_each_command_opens_it(pyir_command):
    pyir_command("verify", CENTRE, "-t", "all")
    pyir_command("run", CENTRE, "x=arange:4", "y=zeros:4", "n=4", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [-3, -1, 0.5, 1.5]
    assert ".entry centre" in pyir_command("compile", CENTRE, "-t", "sm_90", "--emit", "ptx").out
    assert pyir_command("opt", stdin=CENTRE.read_text()).out.startswith('pyir 1\nkernel "centre" block_size=128 {')
    pyir_command("view", CENTRE, "-o", "page.html")
    assert "s_barrier" in Path("page.html").read_text(encoding="utf-8")


def test_a_comment_that_rocke_skips_names_the_target(pyir_command):
    assert "gfx1100" in pyir_command("compile", "-", stdin="# // target: gfx1100\n" + CENTRE.read_text()).out


def test_an_error_has_its_line_and_caret(pyir_command):
    Path("k.ckir").write_text(CENTRE.read_text().replace("tile.sync", "tile.cluster_barrier"))
    assert pyir_command("verify", "k.ckir", status=1).err.splitlines() == [
        "k.ckir:27:5: error: rocke's op tile.cluster_barrier is not supported: it needs gfx1250, which is no target",
        "    tile.cluster_barrier (  )",
        "    ^",
    ]
