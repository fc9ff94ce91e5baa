"""The records of a little-endian ELF64 file, and a reader for those of an AMDGPU code object."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import attrs
import msgpack

from pyir.ir.errors import CompileError

FILE_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
PROGRAM_HEADER = struct.Struct("<IIQQQQQQ")
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
SYMBOL = struct.Struct("<IBBHQQ")
RELOCATION = struct.Struct("<QIIq")  # r_info read as its two halves: kind, then symbol
NOTE_HEADER = struct.Struct("<III")
DYNAMIC_ENTRY = struct.Struct("<qQ")

ET_REL, ET_DYN = 1, 3
EM_AMDGPU = 224
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC, SHT_NOTE = range(8)
SHT_DYNSYM = 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 1, 2, 4
PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4
PF_X, PF_W, PF_R = 1, 2, 4
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 0, 4, 5, 6, 10, 11
STB_LOCAL = 0
STV_DEFAULT, STV_PROTECTED = 0, 3
NT_AMDGPU_METADATA = 32

_MAGIC = b"\x7fELF\x02\x01"  # with the class (64-bit) and the byte order (little)


@attrs.define
class Section:
    name: str
    kind: int
    flags: int = 0
    data: bytes = b""
    alignment: int = 1
    entry_size: int = 0
    link: int = 0
    info: int = 0
    address: int = 0
    offset: int = 0


@attrs.define
class Symbol:
    name: str
    info: int
    visibility: int
    section: int
    value: int
    size: int

    @property
    def is_exported(self) -> bool:
        return self.info >> 4 != STB_LOCAL and self.visibility in (STV_DEFAULT, STV_PROTECTED)


@attrs.define
class Relocation:
    """A place, `offset` bytes into section number `section`, that waits for a symbol's address."""

    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


@attrs.frozen
class ElfFile:
    """`identity` and `flags` carry the code-object version and the GPU architecture."""

    identity: bytes
    kind: int
    flags: int
    sections: list[Section]

    @classmethod
    def parse(cls, image: bytes) -> ElfFile:
        if not image.startswith(_MAGIC) or len(image) < FILE_HEADER.size:
            raise CompileError("not an AMDGPU code object: no little-endian ELF64 header")
        header = FILE_HEADER.unpack_from(image)
        identity, kind, machine, _, _, _, table, flags, *_, count, names_index = header
        if machine != EM_AMDGPU:
            raise CompileError(f"not an AMDGPU code object: the ELF machine is {machine}, not {EM_AMDGPU}")
        if names_index >= count or table + count * SECTION_HEADER.size > len(image):
            raise CompileError("the code object is cut short: its section table is incomplete")
        headers = list(SECTION_HEADER.iter_unpack(image[table : table + count * SECTION_HEADER.size]))
        names = image[headers[names_index][4] :]
        sections = []
        for name, type_, bits, address, offset, size, link, info, alignment, entry_size in headers:
            data = image[offset : offset + size]
            layout = (alignment, entry_size, link, info, address, offset)
            sections.append(Section(_string_at(names, name), type_, bits, data, *layout))
        return cls(identity, kind, flags, sections)

    def sections_of_kind(self, kind: int) -> list[Section]:
        return [section for section in self.sections if section.kind == kind]

    def symbols(self, table_kind: int = SHT_SYMTAB) -> list[Symbol]:
        """The symbol table in index order, so starting with the null symbol."""
        return [
            Symbol(_string_at(self.sections[table.link].data, name), *fields)
            for table in self.sections_of_kind(table_kind)
            for name, *fields in SYMBOL.iter_unpack(table.data)
        ]

    def relocations(self) -> list[Relocation]:
        return [
            Relocation(table.info, *fields)
            for table in self.sections_of_kind(SHT_RELA)
            for fields in RELOCATION.iter_unpack(table.data)
        ]

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """Each note's owner, kind and contents."""
        for section in self.sections_of_kind(SHT_NOTE):
            cursor = 0
            while cursor + NOTE_HEADER.size <= len(section.data):
                owner_size, size, kind = NOTE_HEADER.unpack_from(section.data, cursor)
                owner_start = cursor + NOTE_HEADER.size
                start = align_up(owner_start + owner_size, 4)
                owner = section.data[owner_start : owner_start + owner_size].rstrip(b"\0")
                yield owner, kind, section.data[start : start + size]
                cursor = align_up(start + size, 4)


def read_metadata(code_object: bytes) -> dict[str, Any]:
    """The metadata note, linked or not. Under "amdhsa.kernels": arguments, registers, spills, LDS size."""
    for owner, kind, contents in ElfFile.parse(code_object).notes():
        if (owner, kind) == (b"AMDGPU", NT_AMDGPU_METADATA):
            metadata: dict[str, Any] = msgpack.unpackb(contents)
            return metadata
    raise CompileError("the code object has no AMDGPU metadata note")


def align_up(value: int, alignment: int) -> int:
    return value + -value % max(alignment, 1)  # ELF writes "unaligned" as 0 or 1


def _string_at(table: bytes, offset: int) -> str:
    return table[offset : table.find(b"\0", offset)].decode()
