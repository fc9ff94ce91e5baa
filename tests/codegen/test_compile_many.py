import importlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import pyir
from pyir import F32, IRBuilder, PtrType

DIALECT = """
import pyir

@pyir.REGISTER_OP("shipped.twice", args=[pyir.Arg("x")], pure=True)
def twice(x):
    return x

twice.expand(lambda b, x: x + x)
"""


def kernel(name, op=None, lds=0):
    b = IRBuilder(name, block_size=4)
    out, t = b.param("out", PtrType(F32)), b.thread_id_x()
    if lds:
        b.smem_alloc(F32, [lds])
    value = b.cast(t, F32)
    b.global_store(out, t, b.op(op, value) if op else value)
    return b.kernel


def register_here(name, expansion):
    pyir.REGISTER_OP(name, args=[pyir.Arg("x")], pure=True)(lambda x: x).expand(expansion)


def simulated(binary):
    out = np.zeros(4, np.float32)
    pyir.launch(binary, 1, [out])
    return out.tolist()


@pytest.fixture
def shipped_dialect(tmp_path, monkeypatch, scratch_registry):
    (tmp_path / "shipped_dialect.py").write_text(DIALECT)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("shipped_dialect")
    yield
    del sys.modules["shipped_dialect"]


def test_results_come_in_order_and_a_failure_spoils_only_its_own(capsys):
    kernels, targets = [kernel("a"), kernel("large", lds=20_000), kernel("c")], ["gfx942", "sm_90"]
    results = pyir.compile_many(kernels, targets, progress=True)
    assert [(r.kernel, r.target.name) for r in results] == [(k, t) for k in kernels for t in targets]
    assert [r.error is None for r in results] == [True, True, False, True, True, True]
    with pytest.raises(pyir.VerifyError, match="80000 bytes of LDS") as refused:
        results[2].result()
    assert refused.value.location.file == __file__
    alone = pyir.compile(kernels[0], "gfx942")
    assert (results[0].binary.hsaco, str(results[0].binary.report)) == (alone.hsaco, str(alone.report))
    assert "6/6" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_the_default_pool_knows_local_ops_and_outlives_a_worker(scratch_registry):
    register_here("local.twice", lambda b, x: x + x)
    register_here("local.fatal", lambda b, x: os._exit(1))
    results = pyir.compile_many([kernel("a", "local.fatal"), kernel("b", "local.twice"), kernel("c")], "sm_80")
    assert "the worker failed" in str(results[0].error)
    assert [simulated(result.result()) for result in results[1:]] == [[0, 2, 4, 6], [0, 1, 2, 3]]


def test_any_executor_will_do_and_stays_open():
    with ThreadPoolExecutor(2) as threads:
        (result,) = pyir.compile_many(kernel("a"), executor=threads, pipeline=[pyir.passes.dce])
        assert simulated(result.result()) == [0, 1, 2, 3] and threads.submit(int).result() == 0
    with pytest.raises(pyir.UsageError, match="takes no work"):
        pyir.compile_many(kernel("a"), executor=threads)


def check_fresh_workers(executor):
    register_here("local.twice", lambda b, x: x + x)
    kernels = [kernel("a", "local.twice"), kernel("b", "shipped.twice"), kernel("c")]
    local, shipped, plain = pyir.compile_many(kernels, "gfx1100", executor)
    assert "unknown op 'local.twice'. Define it in a module that workers can import" in local.error.message
    assert simulated(shipped.result()) == [0, 2, 4, 6]
    assert plain.result().hsaco == pyir.compile(kernels[2], "gfx1100").hsaco


def test_spawned_workers_import_the_modules_that_define_ops(shipped_dialect):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        check_fresh_workers(pool)


def test_on_a_dask_cluster(shipped_dialect, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, local_directory=tmp_path, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_fresh_workers(client)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([["text"]], {}, "expected a kernel"),
        ([[], ["gfx94"]], {}, "did you mean 'gfx942'"),
        ([[], "gfx942", 4], {}, "executor must be"),
        ([[], "gfx942", ThreadPoolExecutor], {}, "executor must be"),
        ([[]], {"progres": True}, "did you mean 'progress'"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(arguments, options, message):
    with pytest.raises(pyir.UsageError, match=message):
        pyir.compile_many(*arguments, **options)


def test_nothing_to_compile():
    assert pyir.compile_many([]) == pyir.compile_many([kernel("a")], []) == []
