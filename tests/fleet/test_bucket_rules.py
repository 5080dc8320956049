"""The model of erasure and change sets, and the contract of a storage, on a bucket."""

import pytest

from nightkv.store.storage import open_storage
from support.contract import CHECKS
from support.model import holds_for


def test_interleaved_commands_agree_with_the_model(tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    holds_for(1, f"{bucket}/data", tmp_path, steps=50)


@pytest.mark.parametrize("kind", ["folder", "bucket"])
@pytest.mark.parametrize("check", CHECKS)
def test_every_storage_keeps_the_contract(request, tmp_path, kind, check):
    root = request.getfixturevalue("bucket") if kind == "bucket" else tmp_path
    check(open_storage(f"{root}/a/b"))
