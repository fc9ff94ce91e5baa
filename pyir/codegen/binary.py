"""`compile`: from a kernel to a loadable code object or PTX."""

from __future__ import annotations

import functools
import warnings

import attrs

from pyir.codegen.backend import Job
from pyir.codegen.elf import read_metadata
from pyir.codegen.intrinsics import blamed
from pyir.codegen.link import link
from pyir.codegen.module import LLVMModule, emit_module
from pyir.codegen.negated_integers import negates_integers, with_hidden_bits
from pyir.codegen.ptx_negations import without_negations
from pyir.codegen.report import Report, code_object_report
from pyir.ir import CompileError, Kernel, SpillWarning, UsageError
from pyir.ir.errors import unknown_name
from pyir.ir.location import caller_location
from pyir.passes.analysis import written_params
from pyir.passes.pipeline import Steps
from pyir.passes.prepare import prepare
from pyir.targets import DEFAULT_TARGET, Target, get_target


@attrs.frozen(eq=False, repr=False)
class Binary:
    """A compiled kernel. `kernel` is the IR that was lowered, and `image` what a driver loads."""

    kernel: Kernel
    image: bytes
    _module: LLVMModule
    _job: Job
    target: Target

    def runs_on_gpu(self, architecture: str) -> bool:
        """Whether its code does. That of a kernel with an op such as `nvvm.wgmma` runs on no later GPU."""
        return self._job.target.runs_on_gpu(architecture)

    @property
    def symbol(self) -> str:
        """The kernel's name, with what an identifier cannot hold spelled in hexadecimal."""
        return self._module.symbol

    @property
    def dynamic_lds(self) -> int:
        """The bytes of dynamic shared memory that a launch must ask for."""
        return self._module.dynamic_lds

    @property
    def llvm(self) -> str:
        """The LLVM text, before LLVM's optimiser."""
        return self._job.text

    @property
    def hsaco(self) -> bytes:
        if self.target.backend.code_format != "hsaco":
            raise UsageError(f"a kernel for {self.target} has no code object; use .ptx")
        return self.image

    @property
    def ptx(self) -> str:
        if self.target.backend.code_format != "ptx":
            raise UsageError(f"a kernel for {self.target} has no PTX; use .hsaco or .asm")
        return self.image.decode()

    @functools.cached_property
    def asm(self) -> str:
        """The assembly. For a code object, asking runs LLVM a second time."""
        return self.ptx if self.target.backend.code_format == "ptx" else self._job.assembly()

    @functools.cached_property
    def written(self) -> tuple[bool, ...]:
        """For each parameter, whether the kernel may write through it."""
        return tuple(written_params(self.kernel))

    @functools.cached_property
    def report(self) -> Report:
        assembly = functools.partial(getattr, self, "asm")
        if self.target.backend.code_format == "hsaco":
            return code_object_report(self.target, read_metadata(self.image), assembly)
        return Report(self.target, assembly, self._module.lds_bytes)

    def __repr__(self) -> str:
        return f"<binary {self.kernel.name!r} for {self.target}>"


def compile(
    kernel: Kernel,
    target: str | Target = DEFAULT_TARGET,
    *,
    pipeline: Steps | None = None,
    fast_math: bool = False,
    **unknown: object,
) -> Binary:
    """Verify and compile a copy of `kernel`.

    `pipeline` replaces the default passes; what it leaves portable is expanded afterwards. `fast_math` allows
    contraction and approximate division and functions.
    """
    for name in unknown:
        raise unknown_name("option", name, ("target", "pipeline", "fast_math"))
    binary = build_binary(kernel, get_target(target), pipeline, fast_math)
    warn_of_spills(binary)
    return binary


def build_binary(kernel: Kernel, target: Target, pipeline: Steps | None, fast_math: bool) -> Binary:
    lowered = prepare(kernel, target, pipeline, until="lower", fast_math=fast_math)
    module = emit_module(lowered, target, fast_math=fast_math)
    job = Job(module.text, target.using({tag for op in lowered.body.flatten() for tag in op.definition.targets}))
    try:
        image = job.assembly().encode() if target.backend.code_format == "ptx" else link(job.object_code())
    except CompileError as error:
        raise blamed(error, module.callees) from None
    if target.workarounds.hide_integer_negations:
        image = without_negations(image.decode()).encode()
    if target.workarounds.check_packed_integers and negates_integers(image, job):
        job = with_hidden_bits(job)
        image = link(job.object_code())
        if negates_integers(image, job):
            raise CompileError(
                f"LLVM miscompiles {kernel.name} for {target}: it loses the sign of an f16 or bf16 that is also "
                "loaded as an integer; take its bits with bitcast instead"
            )
    if target.backend.code_format == "hsaco":
        _check_wave_size(image, target)
    return Binary(lowered, image, module, job, target)


def _check_wave_size(image: bytes, target: Target) -> None:
    """LLVM goes by the processor and its features, and leaves out a kernel whose wave size the processor lacks."""
    if [kernel[".wavefront_size"] for kernel in read_metadata(image)["amdhsa.kernels"]] != [target.wave_size]:
        raise CompileError(
            f"{target} has waves of {target.wave_size}, but LLVM builds none of that size for the processor "
            f"{target.processor} with llvm_features={target.backend.llvm_features!r}; register it like a nearer target"
        )


def warn_of_spills(binary: Binary) -> None:
    kernel, target = binary.kernel, binary.target
    if binary.report.spills:
        where = caller_location()
        message = f"{kernel.name} spills {binary.report.spills} registers on {target}; give each thread less to hold"
        warnings.warn_explicit(message, SpillWarning, where.file, where.line)
