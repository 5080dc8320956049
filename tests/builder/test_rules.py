"""The rules for erasure and for change sets hold, whatever runs beside what and is killed when."""

import pytest

from support.model import holds_for


@pytest.mark.parametrize("seed", range(12))
def test_interleaved_commands_agree_with_the_model(tmp_path, root, seed, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    holds_for(seed, root, tmp_path, steps=160)
