"""Which devices the program lists, touches and trusts, with broken modules beside a copy of it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def with_modules(hearth, hearth_bin, tmp_path, pytestconfig):
    root, version = pytestconfig.rootpath, hearth("--version").stdout.split()[1]
    source = Path(__file__).parent / "driver" / "broken_module.c"

    def install(cards: int = 1, held: int = 0, **names: str):
        for module, name in names.items():
            flags = [f"-I{root}/src", f"-I{root}/include", f'-DNAME="{name}"', f'-DHEARTH_VERSION="{version}"']
            flags += [f"-DCARDS={cards}", f"-DHELD={held}"]
            subprocess.run(
                ["cc", "-shared", "-fPIC", *flags, source, "-o", tmp_path / f"libhearth-{module}.so"], check=True
            )
        program = shutil.copy(hearth_bin, tmp_path)
        return lambda *args: hearth(*args, executable=program, check=False)

    return install


def test_alone_it_is_the_default_and_is_checked_first(with_modules, synth):
    done = with_modules(hip="ROCm")("info", "-m", synth("tiny-llama"))
    assert done.returncode == 1
    assert "ROCm0 failed its first check" in done.stderr and "`hearth selftest -dev ROCm0`" in done.stderr


def test_vulkan_comes_first_and_the_card_counts_once(with_modules, synth):
    run = with_modules(hip="ROCm", vulkan="Vulkan")
    first, second, *_ = run("devices").stdout.splitlines()
    assert first.startswith("Vulkan0") and "GiB" in first
    assert second.split(maxsplit=1) == ["ROCm0", "a card, the same card as Vulkan0"]
    refusal = run("info", "-m", synth("tiny-llama")).stderr
    assert "Vulkan0 cannot read" in refusal and "check" not in refusal


def test_the_selftest_goes_past_the_check_and_reports(with_modules):
    done = with_modules(hip="ROCm")("selftest", "--filter", "pick/some")
    report = done.stdout.split("---- hearth selftest ----\n")[1]
    assert done.returncode == 1 and "someone" not in report
    assert "ROCm0, a card, 1024 MiB\ndriver    driver 1\nfeatures  none at all\n" in report
    assert "failure   ROCm0 pick/some" in report and report.endswith("0 passed, 1 failed\n")


@pytest.mark.parametrize(("flags", "name"), [((), "CUDA0"), (("-dev", "CUDA2"), "CUDA2")])
def test_only_the_card_in_use_is_touched(with_modules, synth, flags, name):
    said = with_modules(cards=3, cuda="CUDA")("info", "-m", synth("tiny-llama"), *flags).stderr
    assert set(re.findall(r"touched (\w+)", said)) == {name}
    assert f"{name} cannot read" in said


def test_a_card_that_is_held_keeps_its_number_and_is_passed_over(with_modules, synth):
    run = with_modules(cards=2, held=1, cuda="CUDA")
    first, second, *_ = run("devices").stdout.splitlines()
    assert first.split(maxsplit=1) == ["CUDA0", "a card"]
    assert second.startswith("CUDA1") and "GiB" in second
    said = run("info", "-m", synth("tiny-llama")).stderr
    assert "CUDA0 cannot be used: another process holds it" in said and "CUDA1 cannot read" in said


def test_with_every_card_held_the_cpu_is_the_default(with_modules, synth):
    run = with_modules(cards=2, held=2, cuda="CUDA")
    assert run("devices").stdout.startswith("CPU")
    done = run("info", "-m", synth("tiny-llama"))
    assert done.returncode == 0 and "CUDA1 cannot be used" in done.stderr


def test_cards_beyond_reach_are_mentioned_and_crowd_nothing_out(with_modules, synth):
    run = with_modules(cards=20, cuda="CUDA", vulkan="Vulkan")
    done = run("devices")
    names = [line.split()[0] for line in done.stdout.splitlines()]
    assert names == [f"{kind}{i}" for kind in ("CUDA", "Vulkan") for i in range(16)] + ["CPU", "reference"]
    assert "only the first 16 of the Vulkan devices" in done.stderr
    assert "that Hearth reaches is CUDA15" in run("info", "-m", synth("tiny-llama"), "-dev", "CUDA16").stderr
