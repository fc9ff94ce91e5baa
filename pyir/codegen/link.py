"""Links one relocatable AMDGPU object into the shared object that the ROCm loader takes.

llvmlite ships no linker, and a kernel needs little of one: everything it refers to is in the same object, at
a distance known here. So the result has no dynamic relocations, and its layout is always the same:

    read-only    headers  .note  .dynsym  .hash  .dynstr  .rodata
    executable   .text
    writable     .dynamic
    not loaded   .symtab  .strtab  .shstrtab  section headers
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Sequence

from pyir.codegen import elf
from pyir.codegen.elf import ElfFile, Section, Symbol, align_up
from pyir.ir.errors import CompileError

_PAGE = 0x1000
_SEGMENT_COUNT = 5
_HEADERS_SIZE = elf.FILE_HEADER.size + _SEGMENT_COUNT * elf.PROGRAM_HEADER.size

# Section numbers of the output.
_NOTE, _DYNSYM, _HASH, _DYNSTR, _RODATA, _TEXT, _DYNAMIC, _SYMTAB, _STRTAB, _SHSTRTAB = range(1, 11)

_RELOCATION_NAMES = {
    1: "ABS32_LO",
    2: "ABS32_HI",
    3: "ABS64",
    4: "REL32",
    5: "REL64",
    6: "ABS32",
    7: "GOTPCREL",
    8: "GOTPCREL32_LO",
    9: "GOTPCREL32_HI",
    10: "REL32_LO",
    11: "REL32_HI",
    13: "RELATIVE64",
    14: "REL16",
}
# The part of the 64-bit distance to its symbol that a relocation stores.
_DISTANCE_BYTES = {"REL64": slice(0, 8), "REL32_LO": slice(0, 4), "REL32_HI": slice(4, 8)}

# Input section number -> output section number, and the offset in that section.
_Placements = dict[int, tuple[int, int]]


def link(relocatable: bytes) -> bytes:
    """The loadable code object for LLVM's object file. Debug sections and local symbols are dropped."""
    source = ElfFile.parse(relocatable)
    if source.kind != elf.ET_REL:
        raise CompileError(f"only a relocatable object can be linked, and this has ELF type {source.kind}")
    symbols = source.symbols()
    for symbol in symbols[1:]:
        if symbol.section == 0:
            raise CompileError(f"undefined symbol {symbol.name!r}: pyir links no device libraries")
    exported = [symbol for symbol in symbols if symbol.is_exported]
    names, name_offsets = _string_table(symbol.name for symbol in exported)

    sections = _output_sections(exported, names)
    placements = _merge(source, sections)
    _assign_addresses(sections)

    entries = [bytes(elf.SYMBOL.size)]
    for symbol, name in zip(exported, name_offsets, strict=True):
        home, address = _resolve(symbol, placements, sections)
        entries.append(elf.SYMBOL.pack(name, symbol.info, symbol.visibility, home, address, symbol.size))
    # ROCm's loader looks kernels up in .symtab unless told otherwise, so it needs both tables.
    sections[_DYNSYM].data = sections[_SYMTAB].data = b"".join(entries)
    sections[_DYNAMIC].data = _dynamic_table(sections)

    image = _write(source, sections)
    _relocate(image, source, symbols, placements, sections)
    return bytes(image)


def _output_sections(exported: Sequence[Symbol], names: bytes) -> list[Section]:
    """Tables that hold addresses start as zeros of their final size, which is all that layout needs."""
    loaded = elf.SHF_ALLOC
    symbol_size, dynamic_size = elf.SYMBOL.size, elf.DYNAMIC_ENTRY.size
    blank_symbols = bytes(symbol_size * (1 + len(exported)))
    sections = [
        Section("", elf.SHT_NULL, alignment=0),
        Section(".note", elf.SHT_NOTE, loaded),
        Section(".dynsym", elf.SHT_DYNSYM, loaded, blank_symbols, 8, symbol_size, link=_DYNSTR, info=1),
        Section(".hash", elf.SHT_HASH, loaded, _hash_table(len(exported)), 4, 4, link=_DYNSYM),
        Section(".dynstr", elf.SHT_STRTAB, loaded, names),
        Section(".rodata", elf.SHT_PROGBITS, loaded),
        Section(".text", elf.SHT_PROGBITS, loaded | elf.SHF_EXECINSTR),
        Section(".dynamic", elf.SHT_DYNAMIC, loaded | elf.SHF_WRITE, b"", 8, dynamic_size, link=_DYNSTR),
        Section(".symtab", elf.SHT_SYMTAB, 0, blank_symbols, 8, symbol_size, link=_STRTAB, info=1),
        Section(".strtab", elf.SHT_STRTAB, 0, names),
        Section(".shstrtab", elf.SHT_STRTAB),
    ]
    sections[_DYNAMIC].data = _dynamic_table(sections)
    sections[_SHSTRTAB].data, _ = _string_table(section.name for section in sections[1:])
    return sections


def _merge(source: ElfFile, sections: list[Section]) -> _Placements:
    """Appends each loaded input section to .note, .text or .rodata."""
    placements = {}
    for index, part in enumerate(source.sections):
        if not part.flags & elf.SHF_ALLOC:
            continue
        if part.flags & elf.SHF_WRITE:
            raise CompileError(f"cannot link the writable section {part.name}: globals must be constants")
        home = _NOTE if part.kind == elf.SHT_NOTE else _TEXT if part.flags & elf.SHF_EXECINSTR else _RODATA
        whole = sections[home]
        start = align_up(len(whole.data), part.alignment)
        whole.data = whole.data.ljust(start, b"\0") + part.data
        whole.alignment = max(whole.alignment, part.alignment)
        placements[index] = home, start
    return placements


def _assign_addresses(sections: list[Section]) -> None:
    offset, skipped = _HEADERS_SIZE, 0
    for index, section in enumerate(sections[1:], 1):
        if index in (_TEXT, _DYNAMIC):
            # A new segment gets a page of its own in memory, without padding the file.
            skipped += _PAGE
        if section.alignment > _PAGE:
            raise CompileError(f"cannot align {section.name} to {section.alignment} bytes, only to {_PAGE}")
        section.offset = align_up(offset, section.alignment)
        section.address = section.offset + skipped if section.flags & elf.SHF_ALLOC else 0
        offset = section.offset + len(section.data)


def _resolve(symbol: Symbol, placements: _Placements, sections: list[Section]) -> tuple[int, int]:
    """The symbol's section number and address in the output."""
    if symbol.section not in placements:
        raise CompileError(f"cannot link symbol {symbol.name!r}: it is neither code nor constant data")
    home, start = placements[symbol.section]
    return home, sections[home].address + start + symbol.value


def _relocate(
    image: bytearray, source: ElfFile, symbols: list[Symbol], placements: _Placements, sections: list[Section]
) -> None:
    for relocation in source.relocations():
        if relocation.section not in placements:
            continue
        symbol = symbols[relocation.symbol]
        kind = _RELOCATION_NAMES.get(relocation.kind, str(relocation.kind))
        if kind not in _DISTANCE_BYTES:
            raise CompileError(
                f"cannot link relocation R_AMDGPU_{kind} against "
                f"{symbol.name or source.sections[symbol.section].name!r}: "
                "only PC-relative references to private, internal or protected symbols are supported"
            )
        home, start = placements[relocation.section]
        within = start + relocation.offset
        _, target = _resolve(symbol, placements, sections)
        distance = target + relocation.addend - (sections[home].address + within)
        patch = distance.to_bytes(8, "little", signed=True)[_DISTANCE_BYTES[kind]]
        place = sections[home].offset + within
        image[place : place + len(patch)] = patch


def _string_table(names: Iterable[str]) -> tuple[bytes, list[int]]:
    """The table, and where each name starts in it."""
    strings = [b"\0", *(name.encode() + b"\0" for name in names)]
    return b"".join(strings), list(itertools.accumulate(map(len, strings[:-1])))


def _hash_table(count: int) -> bytes:
    """Symbols are few, so one bucket does. Its chain runs from the last symbol to the first."""
    return struct.pack(f"<{4 + count}I", 1, 1 + count, count, 0, *range(count))


def _dynamic_table(sections: list[Section]) -> bytes:
    entries = (
        (elf.DT_SYMTAB, sections[_DYNSYM].address),
        (elf.DT_SYMENT, elf.SYMBOL.size),
        (elf.DT_STRTAB, sections[_DYNSTR].address),
        (elf.DT_STRSZ, len(sections[_DYNSTR].data)),
        (elf.DT_HASH, sections[_HASH].address),
        (elf.DT_NULL, 0),
    )
    return b"".join(itertools.starmap(elf.DYNAMIC_ENTRY.pack, entries))


def _program_headers(sections: list[Section]) -> bytes:
    def segment(kind: int, flags: int, first: Section, last: Section, alignment: int) -> bytes:
        size = last.offset + len(last.data) - first.offset
        address = first.address
        return elf.PROGRAM_HEADER.pack(kind, flags, first.offset, address, address, size, size, alignment)

    file_start, note, text, dynamic = sections[0], sections[_NOTE], sections[_TEXT], sections[_DYNAMIC]
    return (
        segment(elf.PT_LOAD, elf.PF_R, file_start, sections[_RODATA], _PAGE)
        + segment(elf.PT_LOAD, elf.PF_R | elf.PF_X, text, text, _PAGE)
        + segment(elf.PT_LOAD, elf.PF_R | elf.PF_W, dynamic, dynamic, _PAGE)
        + segment(elf.PT_DYNAMIC, elf.PF_R | elf.PF_W, dynamic, dynamic, dynamic.alignment)
        + segment(elf.PT_NOTE, elf.PF_R, note, note, note.alignment)
    )


def _write(source: ElfFile, sections: list[Section]) -> bytearray:
    # HIP is given no length with a code object, and takes the end of the section headers for it.
    table_offset = align_up(sections[-1].offset + len(sections[-1].data), 8)
    version, entry_point = 1, 0
    image = bytearray(table_offset)
    image[:_HEADERS_SIZE] = elf.FILE_HEADER.pack(
        *(source.identity, elf.ET_DYN, elf.EM_AMDGPU, version, entry_point),
        *(elf.FILE_HEADER.size, table_offset, source.flags, elf.FILE_HEADER.size),
        *(elf.PROGRAM_HEADER.size, _SEGMENT_COUNT, elf.SECTION_HEADER.size, len(sections), _SHSTRTAB),
    ) + _program_headers(sections)
    _, name_offsets = _string_table(section.name for section in sections[1:])
    for section, name in zip(sections, [0, *name_offsets], strict=True):
        size = len(section.data)
        image[section.offset : section.offset + size] = section.data
        image += elf.SECTION_HEADER.pack(
            *(name, section.kind, section.flags, section.address, section.offset, size),
            *(section.link, section.info, section.alignment, section.entry_size),
        )
    return image
