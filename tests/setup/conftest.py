"""A laptop with a home folder and a project, whose names have spaces and accents."""

from pathlib import Path

import pytest

from setup.laptop import Laptop


@pytest.fixture
def laptop(binary: Path, tmp_path: Path) -> Laptop:
    return Laptop(binary, tmp_path)
