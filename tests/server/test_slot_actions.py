"""Saving, restoring and erasing a slot, and the flags of the folder where conversations are kept."""

import pytest
from support.serving import serve

ASK = {"prompt": list(range(3, 303)), "n_predict": 6, "temperature": 0, "ignore_eos": True, "id_slot": 1}


def test_a_saved_slot_comes_back_in_another_process(hearth_bin, synth, tmp_path):
    flags = (hearth_bin, synth("tiny-qwen35"), "-c", 1024, "--slot-save-path", tmp_path)
    name = {"filename": "my story é.bin"}
    with serve(*flags) as server:
        first = server.json("/completion", ASK)
        saved = server.json("/slots/1?action=save", name)
        assert (saved["id_slot"], saved["filename"]) == (1, name["filename"]) and 300 <= saved["n_saved"] <= 306
        assert saved["n_written"] == (tmp_path / name["filename"]).stat().st_size
        assert server.json("/slots/1?action=erase", b"") == {"id_slot": 1, "n_erased": saved["n_saved"]}
        assert server.json("/completion", ASK)["timings"]["cache_n"] == 0
    with serve(*flags) as server:
        restored = server.json("/slots/1?action=restore", name)
        assert (restored["n_restored"], restored["n_read"]) == (saved["n_saved"], saved["n_written"])
        again = server.json("/completion", ASK)
        assert again["content"] == first["content"] and again["timings"]["cache_n"] > 280


@pytest.mark.bad_input
def test_wrong_slots_actions_and_names(start, server, tmp_path):
    assert "--slot-save-path" in server.refusal("/slots/0?action=save", {"filename": "a"})
    folder = tmp_path / "slots"
    (folder / "inner").mkdir(parents=True)
    (folder / "junk").write_bytes(b"junk" * 100)
    with start("-c", 1024, "--slot-save-path", folder) as server:
        server.json("/completion", ASK)
        for slot in ("4", "-1", "", "1x", "9" * 30):
            assert "from 0 to 3" in server.refusal(f"/slots/{slot}?action=erase", b"")
        for query in ("", "?action", "?action=delete"):
            assert "'action'" in server.refusal(f"/slots/1{query}", {})
        names = ["../out", str(tmp_path / "out"), "inner/a", "inner", "..", ".a", "a\\b", "a\0", "a\n", "a ", "x" * 201]
        for name in [*names, "NUL", "con .bin", "Com1.a", "", None, 3]:
            assert "'filename'" in server.refusal("/slots/1?action=save", {"filename": name})
        assert "'filename'" in server.refusal("/slots/1?action=restore", {"filename": "missing"})
        assert "junk" in server.refusal("/slots/1?action=restore", {"filename": "junk"})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["inner", "junk", "slots"]


@pytest.mark.parametrize(
    ("flags", "used"),
    [("", "hearth/conversations"), ("--cache-dir", "own"), ("--no-cache-disk", None), ("--cache-disk=0", None)],
)
def test_where_conversations_are_kept(start, tmp_path, flags, used):
    words = [flags, tmp_path / "own"] if used == "own" else flags.split()
    with start("-c", 1024, *words, env={"XDG_CACHE_HOME": str(tmp_path)}) as server:
        server.json("/completion", ASK)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert bool(files) == bool(used) and all(path.is_relative_to(tmp_path / used) for path in files)
