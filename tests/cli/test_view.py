import itertools
import runpy
import shutil
from pathlib import Path

import pytest

import pyir

MARKUP = "</title></pre></text><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>&amp;"
FORMULA = """
import numpy as np, pyir
from pyir import tensor

@pyir.jit
def centred(x):
    return x - tensor.sum(tensor.max(x * x, axis=-1), axis=-1)

kernel = centred.lower(np.zeros((8, 256), np.float32))
"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a file, and checks at the end that it fetched nothing and that the browser had no complaint."""
    page, noise = browser.new_page(), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", lambda error: noise.append(str(error)))
    page.on("request", lambda request: request.is_navigation_request() or noise.append(request.url))

    def visit(path):
        page.goto(Path(path).resolve().as_uri())
        return page

    yield visit
    page.close()
    assert noise == []


def test_shows_the_report_the_diffs_the_graph_and_the_assembly(pyir_command, open_page):
    pyir_command("view", "scale.pyir", "-p", "fold,cse")
    page, report = open_page("scale.html"), pyir.compile(pyir.load("scale.pyir")).report
    assert page.locator("#report dl div", has_text="VGPRs").locator("dd").inner_text() == str(report.vgprs)
    assert "v_mul_f32" in page.locator("#assembly > pre").inner_text()

    fold = page.locator("details.step", has=page.locator("b", has_text="fold"))
    assert not fold.locator("del").first.is_visible()
    fold.locator("summary").first.click()
    assert "%i = arith.add(%t, %zero)" in "".join(fold.locator("del").all_inner_texts())
    assert "memref.load(%x, %t" in "".join(fold.locator("ins").all_inner_texts())
    assert "no change" in page.locator(".idle", has_text="cse").inner_text()

    assert (page.locator(".node").count(), page.locator(".edge").count()) == (8, 8)
    page.locator(".node", has_text="arith.fmul").hover()
    assert page.locator(".edge.lit").count() == 3


def test_draws_each_fusion_group_round_its_ops_and_compiles_each(pyir_command, open_page):
    Path("formula.py").write_text(FORMULA)
    pyir_command("view", "formula.py")
    page = open_page("formula.html")
    boxes = [box.bounding_box() for box in page.locator(".group rect").all()]
    assert len(boxes) == page.locator("#report dl").count() == 3
    assert all(upper["y"] + upper["height"] < lower["y"] for upper, lower in itertools.pairwise(boxes))

    def group_of(label):
        node = page.locator(".node", has_text=label).bounding_box()
        return [
            number
            for number, box in enumerate(boxes)
            if box["x"] < node["x"] < box["x"] + box["width"] and box["y"] < node["y"] < box["y"] + box["height"]
        ]

    assert [group_of(label) for label in ("fmul", "max", "sum", "fsub")] == [[0], [0], [1], [2]]


TILES = """
import numpy as np, pyir
from pyir import tile

@pyir.kernel(waves=2)
def turn(x, out):
    layout = tile.Layout(lanes=[(0, 2), (0, 4), (1, 0), (2, 0), (4, 0)], waves=[(8, 0)])
    tile.store(out, (0, 0), tile.load(x, (0, 0), (16, 8), layout=layout))
    for k in range(x.shape[0]):
        tile.store(out, (k, 0), tile.dot(tile.load(x, (k, 0), (64, 32)), tile.load(x, (0, k), (32, 64))))

kernel = turn.lower(*np.zeros((2, 64, 64), np.float16), target="gfx1100")
"""


def test_shows_each_tile_pass_and_draws_each_layout(pyir_command, open_page):
    Path("tiles.py").write_text(TILES)
    pyir_command("view", "tiles.py")
    page = open_page("tiles.html")
    changed = page.locator("#passes details.step > summary > b").all_inner_texts()
    assert {"tile-accesses", "tile-layouts", "tile-lds", "tile-barriers", "tile-lower"} <= set(changed)
    (binary,) = runpy.run_path("tiles.py")["kernel"].compile()
    assert page.locator("#assembly > pre").inner_text().split() == binary.asm.split()

    card = page.locator(".card", has_text="16 × 8 of f16")
    waves, lanes = card.locator("figure").all()
    assert "tiles.py: tile.load 8" in card.inner_text()
    assert waves.locator(".number").all_text_contents() == ["0", "1"]
    assert lanes.locator(".number").all_text_contents() == [str(lane) for lane in range(32)]
    lanes.locator("g").nth(5).hover()
    assert lanes.locator(".lit").all_text_contents() == ["5"]
    assert page.locator(".card", has_text="in LDS").count() > 0
    assert "kernel = turn.lower(...)" in pyir_command("view", "tiles.py:turn", status=1).err


def test_names_from_the_ir_stay_text(pyir_command, open_page):
    @pyir.REGISTER_OP("my.note", attrs=[pyir.Attr("text", str)])
    def note(*, text):
        pass

    note.expand(lambda b, *, text: None)
    b = pyir.IRBuilder(MARKUP)
    b.location = pyir.ir.Location(MARKUP, 1)
    b.my.note(text=MARKUP)
    b.location = pyir.ir.Location("<img src=x>.py", 1)
    b.tile.store(b.param("p", pyir.PtrType(pyir.I32)), b.tile.arange(size=4), origin=[0], sizes=[4], strides=[1])
    pyir.save(b.kernel, "named.pyir", locations=True)
    pyir_command("view", "named.pyir")
    page = open_page("named.html")
    assert page.title() == MARKUP and page.locator("h1").text_content().startswith(MARKUP)
    assert MARKUP in page.locator(".node", has_text="my.note").locator("title").text_content()
    assert "<img src=x>.py: tile.arange 1" in page.locator(".card").inner_text()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_a_failing_pass_still_gives_a_page(pyir_command):
    @pyir.REGISTER_PASS("fails")
    def fails(kernel):
        raise ValueError("<b>no</b>")

    assert "the pass fails failed" in pyir_command("view", "scale.pyir", "-p", "fold,fails", status=1).err
    page = Path("scale.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;no&lt;/b&gt;" in page and "<del>" in page and 'id="assembly"' not in page
