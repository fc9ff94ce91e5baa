"""The pytest plugin: it runs each `.pyir` file that is named `test_*` or carries an expectation."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pyir.ir import Error
from pyir.testing.files import Section, sections_of
from pyir.text.files import read_text


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return KernelFile.from_parent(parent, path=file_path) if file_path.suffix == ".pyir" else None


class KernelFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        sections = sections_of(read_text(self.path), str(self.path))
        is_test = self.path.name.startswith("test_") or self.session.isinitpath(self.path)
        if is_test or any(section.has_expectations for section in sections):
            for number, section in enumerate(sections, 1):
                yield KernelTest.from_parent(self, name=f"case{number}", section=section)


class KernelTest(pytest.Item):
    def __init__(self, *, section: Section, **options: Any) -> None:
        super().__init__(**options)
        self.section = section

    def runtest(self) -> None:
        self.section.run()

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, AssertionError | Error):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.section.first_line - 1, f"{self.path.name}:{self.section.first_line}"
