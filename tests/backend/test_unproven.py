"""How the program treats a backend that has never run on its hardware, with broken modules beside a copy of it."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def with_modules(hearth, hearth_bin, tmp_path, pytestconfig):
    root, version = pytestconfig.rootpath, hearth("--version").stdout.split()[1]
    source = Path(__file__).parent / "driver" / "broken_module.c"

    def install(**names: str):
        for module, name in names.items():
            flags = [f"-I{root}/src", f"-I{root}/include", f'-DNAME="{name}"', f'-DHEARTH_VERSION="{version}"']
            subprocess.run(
                ["cc", "-shared", "-fPIC", *flags, source, "-o", tmp_path / f"libhearth-{module}.so"], check=True
            )
        program = shutil.copy(hearth_bin, tmp_path)
        return lambda *args: hearth(*args, executable=program, check=False)

    return install


def test_alone_it_is_the_default_and_is_checked_first(with_modules, synth):
    done = with_modules(hip="ROCm0")("info", "-m", synth("tiny-llama"))
    assert done.returncode == 1
    assert "ROCm0 failed its first check" in done.stderr and "`hearth selftest -dev ROCm0`" in done.stderr


def test_vulkan_comes_first_and_the_card_counts_once(with_modules, synth):
    run = with_modules(hip="ROCm0", vulkan="Vulkan0")
    first, second, *_ = run("devices").stdout.splitlines()
    assert first.startswith("Vulkan0") and "GiB" in first
    assert second.split(maxsplit=1) == ["ROCm0", "a card, the same card as Vulkan0"]
    refusal = run("info", "-m", synth("tiny-llama")).stderr
    assert "Vulkan0 cannot read" in refusal and "check" not in refusal


def test_the_selftest_goes_past_the_check_and_reports(with_modules):
    done = with_modules(hip="ROCm0")("selftest", "--filter", "pick/some")
    report = done.stdout.split("---- hearth selftest ----\n")[1]
    assert done.returncode == 1 and "someone" not in report
    assert "ROCm0, a card, 1024 MiB\ndriver    driver 1\nfeatures  none at all\n" in report
    assert "failure   ROCm0 pick/some" in report and report.endswith("0 passed, 1 failed\n")
