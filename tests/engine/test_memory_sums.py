"""What `hearth info` adds up, against the peak resident memory of a server whose context has been filled."""

import json
import re
from pathlib import Path

import pytest
from support.serving import serve


@pytest.fixture
def check_sums(hearth, hearth_bin):
    def check(model: Path, context: int, *more: str, table_bytes: int = 0, remembered_mib: int = 0) -> None:
        flags = ["-dev", "none", "-c", context, "-np", 1, "-cram", remembered_mib, *more]
        info = json.loads(hearth("info", "-m", model, "-t", 1, *flags, "-o", "json").stdout)
        [cpu] = info["devices"]
        counted = cpu["weight_bytes"] + cpu["cache_bytes"] + cpu["buffer_bytes"] + info["conversation_bytes"]

        prompt = [i * info["vocabulary"] // context for i in range(context - 2)]
        with serve(hearth_bin, model, *flags, "--no-cache-disk") as server:
            events = server.stream("/completion", {"prompt": prompt, "n_predict": 2, "ignore_eos": True})
            assert events[-1]["tokens_predicted"] == 2
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            mappings = Path(f"/proc/{server.process.pid}/smaps").read_text()
        used = int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024
        if table_bytes:
            # An embedding table that is not also the output head becomes resident only as its tokens turn up.
            # The other weights have been packed, and have left the file's mapping.
            resident = int(re.search(r"Rss:\s+(\d+) kB", mappings.partition(model.name)[2])[1]) * 1024
            used += max(table_bytes - resident, 0)
        print(f"counted {counted} bytes, used {used}: {counted / used - 1:+.2%}")
        assert counted == pytest.approx(used, rel=0.03)

    return check


def test_a_real_checkpoint(check_sums, real_model):
    check_sums(real_model, 256)


@pytest.mark.slow
def test_a_quantized_file_whose_cache_is_a_third_of_the_sum(check_sums, hearth, real_model, tmp_path):
    hearth("convert", real_model, tmp_path / "model.gguf", "Q4_0")
    check_sums(tmp_path / "model.gguf", 1536, "-ctk", "f32", "-ctv", "f32")


@pytest.mark.slow
def test_a_recurrent_model_with_a_large_vocabulary(check_sums, synth):
    check_sums(synth("qwen35-0.8b"), 512, table_bytes=248320 * 576, remembered_mib=20)  # one checkpoint
