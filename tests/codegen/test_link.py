"""The link step, against the ELF specification and against LLVM's own linker."""

from __future__ import annotations

import functools
import itertools
import shutil
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from pyir.codegen.elf import SHT_DYNSYM, ElfFile, Section, Symbol, read_metadata
from pyir.codegen.link import link
from pyir.ir.errors import CompileError

LLD = shutil.which("ld.lld-22") or shutil.which("ld.lld")
TRIPLE = "amdgcn-amd-amdhsa"
# EF_AMDGPU_MACH, from LLVM's AMDGPU usage guide.
MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1100": 0x41, "gfx1151": 0x4A, "gfx1201": 0x4E}
ENTRY_OFFSET = slice(16, 24)  # kernel_code_entry_byte_offset in a 64-byte kernel descriptor

TWO_KERNELS = """
@tile = internal addrspace(3) global [64 x i32] undef

define amdgpu_kernel void @fill(ptr addrspace(1) %out, i32 %value) {
  store i32 %value, ptr addrspace(1) %out
  ret void
}
define amdgpu_kernel void @stage(i32 %value) {
  store volatile i32 %value, ptr addrspace(3) @tile
  ret void
}
"""

# LLVM reaches the first table through its section's symbol, and puts the second in .rodata.cst16.
TABLES = """
@primes = private addrspace(4) constant [5 x i32] [i32 2, i32 3, i32 5, i32 7, i32 11]
@squares = internal unnamed_addr addrspace(4) constant [4 x i32] [i32 1, i32 4, i32 9, i32 16]

define amdgpu_kernel void @look_up(ptr addrspace(1) %out, i32 %i) {
  %p = getelementptr i32, ptr addrspace(4) @primes, i32 %i
  %q = getelementptr i32, ptr addrspace(4) @squares, i32 %i
  %prime = load i32, ptr addrspace(4) %p
  %square = load i32, ptr addrspace(4) %q
  %sum = add i32 %prime, %square
  store i32 %sum, ptr addrspace(1) %out
  ret void
}
"""

READS_GLOBAL = """
define amdgpu_kernel void @read(ptr addrspace(1) %out) {
  %value = load volatile i32, ptr addrspace(1) @g
  store i32 %value, ptr addrspace(1) %out
  ret void
}
"""

Linker = Callable[[bytes], bytes]


@functools.cache
def emit(text: str, target: str = "gfx942") -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(target, reloc="pic", codemodel="default")
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    return bytes(machine.emit_object(module))


@pytest.fixture(params=MACHINES)
def target(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def lld(tmp_path: Path) -> Linker:
    if LLD is None:
        pytest.skip("needs ld.lld")

    def run(relocatable: bytes) -> bytes:
        (tmp_path / "in.o").write_bytes(relocatable)
        subprocess.run([LLD, "-shared", "in.o", "-o", "out.so"], cwd=tmp_path, check=True)
        return (tmp_path / "out.so").read_bytes()

    return run


@pytest.fixture(params=["pyir", "lld"])
def linker(request: pytest.FixtureRequest) -> Linker:
    """Running a check on lld's output too shows that the check itself is right."""
    return link if request.param == "pyir" else request.getfixturevalue("lld")


def segments(image: bytes, kind: int) -> list[tuple[int, ...]]:
    """The flags, offset, address, physical address, file size, memory size and alignment of each."""
    (table,), (size, count) = struct.unpack_from("<Q", image, 32), struct.unpack_from("<HH", image, 54)
    headers = [struct.unpack_from("<IIQQQQQQ", image, table + size * index) for index in range(count)]
    return [header[1:] for header in headers if header[0] == kind]


def load(image: bytes) -> bytes:
    """Memory as a loader would fill it, from the program headers alone."""
    memory = b""
    for _, offset, address, _, size, _, _ in segments(image, 1):
        memory = memory.ljust(address, b"\0") + image[offset : offset + size]
    return memory


def look_up(image: bytes, name: str) -> int | None:
    """A symbol's address, found the System V way: PT_DYNAMIC, then the hash table."""
    memory = load(image)
    [(_, _, dynamic, _, size, _, _)] = segments(image, 2)
    tags = dict(struct.iter_unpack("<qQ", memory[dynamic : dynamic + size]))
    hashes, strings, symbols = tags[4], tags[5], tags[6]
    bucket_count, chain_count = struct.unpack_from("<II", memory, hashes)
    words = struct.unpack_from(f"<{bucket_count + chain_count}I", memory, hashes + 8)
    digest = 0
    for byte in name.encode():
        digest = (digest << 4) + byte
        digest = (digest ^ (digest >> 24 & 0xF0)) & 0x0FFFFFFF
    index = words[digest % bucket_count]
    while index:
        name_offset, address = struct.unpack_from("<I4xQ", memory, symbols + 24 * index)
        if memory.startswith(name.encode() + b"\0", strings + name_offset):
            return int(address)
        index = words[bucket_count + index]
    return None


def section(image: bytes, name: str) -> Section:
    [found] = [section for section in ElfFile.parse(image).sections if section.name == name]
    return found


def exports(image: bytes) -> dict[str, Symbol]:
    return {symbol.name: symbol for symbol in ElfFile.parse(image).symbols(SHT_DYNSYM)[1:]}


def test_header_names_a_shared_object_for_the_target(linker: Linker, target: str) -> None:
    image = linker(emit(TWO_KERNELS, target))
    assert image[:8] == b"\x7fELF\x02\x01\x01\x40"  # 64-bit, little-endian, version 1, AMDGPU HSA
    assert struct.unpack_from("<HHI", image, 16) == (3, 224, 1)  # ET_DYN, EM_AMDGPU, EV_CURRENT
    assert image[48] == MACHINES[target]
    (table,), (size, count) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<HH", image, 58)
    assert table + size * count == len(image)


@pytest.mark.parametrize("padding", [1, 700, 1024, 5000])
def test_segments_are_congruent_and_share_no_page(linker: Linker, padding: int) -> None:
    table = f"@padding = protected addrspace(4) constant [{padding} x i32] zeroinitializer"
    image = linker(emit(table + TWO_KERNELS))
    loads = segments(image, 1)
    assert [flags for flags, *_ in loads] == [4, 5, 6]  # R, RX, RW
    for _, offset, address, _, file_size, memory_size, alignment in loads:
        assert alignment == 4096 and (address - offset) % alignment == 0
        assert file_size <= memory_size and offset + file_size <= len(image)
    for (_, _, address, _, _, size, _), (_, _, following, *_) in itertools.pairwise(loads):
        assert (address + size - 1) // 4096 < following // 4096
    memory = load(image)
    for name in (".note", ".dynsym", ".hash", ".dynstr", ".rodata", ".text", ".dynamic"):
        part = section(image, name)
        assert part.data and memory.startswith(part.data, part.address) and part.address % part.alignment == 0
    [(_, offset, _, _, size, _, _)] = segments(image, 4)
    assert image[offset : offset + size] == section(image, ".note").data


def test_descriptors_lead_to_their_kernels(linker: Linker, target: str) -> None:
    image = linker(emit(TWO_KERNELS, target))
    for name in ("fill", "stage"):
        code, descriptor = look_up(image, name), look_up(image, f"{name}.kd")
        assert code and descriptor and code % 256 == 0 and descriptor % 64 == 0
        assert descriptor + int.from_bytes(load(image)[descriptor:][ENTRY_OFFSET], "little", signed=True) == code
    assert look_up(image, "tile") is None


def test_code_finds_its_constant_tables(linker: Linker, target: str) -> None:
    relocatable = emit(TABLES, target)
    image = linker(relocatable)
    text, memory = section(image, ".text"), load(image)
    relocations = ElfFile.parse(relocatable).relocations()
    lows, highs = ([each for each in relocations if each.kind == kind] for kind in (10, 11))
    found = set()
    for low, high in zip(lows, highs, strict=True):
        # The two halves are added to what the s_getpc_b64 before them gave: the address just past it.
        get_pc = max(at for at in range(0, low.offset, 4) if is_get_pc(text.data[at : at + 4], target))
        distance = text.data[low.offset :][:4] + text.data[high.offset :][:4]
        table = text.address + get_pc + 4 + int.from_bytes(distance, "little", signed=True)
        found.add(struct.unpack_from("<4i", memory, table))
    assert found == {(2, 3, 5, 7), (1, 4, 9, 16)}


def is_get_pc(word: bytes, target: str) -> bool:
    opcode = 0x1C if target.startswith("gfx9") else 0x47
    return int.from_bytes(word, "little") & 0xFF80FF00 == 0xBE800000 | opcode << 8  # SOP1, any destination


def test_agrees_with_lld(lld: Linker, target: str) -> None:
    def summary(image: bytes) -> dict[str, object]:
        sections, memory = ElfFile.parse(image).sections, load(image)
        facts: dict[str, object] = {name: section(image, name).data for name in (".text", ".note")}
        facts["identity and flags"] = image[:24], image[48:52]
        for name, symbol in exports(image).items():
            contents = bytearray(memory[symbol.value : symbol.value + symbol.size])
            if name.endswith(".kd"):
                del contents[ENTRY_OFFSET]  # follows the layout, and has its own test
            home = sections[symbol.section]
            facts[name] = symbol.info, symbol.visibility, home.name, symbol.value - home.address, contents
        return facts

    relocatable = emit(TWO_KERNELS, target)
    assert summary(link(relocatable)) == summary(lld(relocatable))


def test_static_symbol_table_repeats_the_exports() -> None:
    image = link(emit(TWO_KERNELS))
    assert set(exports(image)) == {"fill", "fill.kd", "stage", "stage.kd"}
    assert ElfFile.parse(image).symbols()[1:] == list(exports(image).values())


def test_same_input_gives_same_bytes() -> None:
    assert link(emit(TABLES)) == link(emit(TABLES + "\n"))


def test_metadata_describes_the_kernels(linker: Linker, target: str) -> None:
    metadata = read_metadata(linker(emit(TWO_KERNELS, target)))
    assert metadata["amdhsa.target"] == f"{TRIPLE}--{target}"
    fill, stage = metadata["amdhsa.kernels"]
    assert fill[".symbol"] == "fill.kd"
    assert [(each[".offset"], each[".size"]) for each in fill[".args"][:2]] == [(0, 8), (8, 4)]
    assert stage[".group_segment_fixed_size"] == 64 * 4


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("@g = external addrspace(1) global i32", "undefined symbol 'g'"),
        ("@g = addrspace(1) constant i32 1", "R_AMDGPU_GOTPCREL32_LO against 'g'"),
        ("@g = protected addrspace(1) constant ptr addrspace(1) @g", r"writable section \.data\.rel\.ro"),
        ("@g = protected addrspace(1) global i32 0", r"writable section \.bss"),
        ("@g = protected addrspace(1) constant i32 1, align 8192", r"cannot align \.rodata to 8192"),
    ],
)
def test_refuses_what_it_cannot_link(definition: str, message: str) -> None:
    with pytest.raises(CompileError, match=message):
        link(emit(definition + READS_GLOBAL))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda image: b"", "no little-endian ELF64 header"),
        (lambda image: image[:18] + b"\x3e\0" + image[20:], "ELF machine is 62"),
        (lambda image: image[:-1], "cut short"),
        (lambda image: image[:64], "cut short"),  # the header alone
        (link, "only a relocatable object"),
    ],
)
def test_refuses_other_files(damage: Linker, message: str) -> None:
    with pytest.raises(CompileError, match=message):
        link(damage(emit(TWO_KERNELS)))


def test_missing_metadata_is_an_error() -> None:
    with pytest.raises(CompileError, match="no AMDGPU metadata note"):
        read_metadata(emit(TWO_KERNELS).replace(b"AMDGPU\0", b"OTHERS\0"))
