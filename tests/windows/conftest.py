import os
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from support.serving import PATIENCE


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory) -> Path:
    if not os.environ.get("HEARTH_WINDOWS_ZIP"):
        pytest.skip("needs Wine and the Windows build: set HEARTH_WINDOWS_ZIP")
    folder = tmp_path_factory.mktemp("zip") / "プログラム files"
    zipfile.ZipFile(os.environ["HEARTH_WINDOWS_ZIP"]).extractall(folder)
    (inside,) = folder.iterdir()
    return inside


@pytest.fixture(scope="module")
def wine_services(unpacked) -> Iterator[None]:
    """Keeps them running. If a test's program started them, they would hold on to its pipes."""
    with subprocess.Popen(["wine", "cmd"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.read(1)
        yield
        keeper.communicate(b"exit\n", PATIENCE)
