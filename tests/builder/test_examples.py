"""Each example, against an answer from somewhere else."""

import json
import random
import subprocess
import sys
from collections import Counter

import networkx
import pytest

from support import PROJECT, contents, nightkv
from support.logs import shop_events, write_csv


@pytest.fixture
def example(store):
    def run(name, *arguments):
        nightkv("build", PROJECT / f"examples/{name}.py", store.location, *arguments)
        return contents(store)

    return run


def test_word_count(example):
    text = PROJECT / "examples/pagerank.py"
    assert example("word_count", text) == Counter(text.read_text().split())


def test_top_urls(example, tmp_path):
    line = '::1 - - [14/Mar/2026:12:00:00 +0000] "GET /page/{} HTTP/1.1" 200 5\n'.format
    pages = [page for page in range(30) for _ in range(page)]
    (tmp_path / "access.log").write_text(
        "".join(map(line, random.Random(1).sample(pages, len(pages))))
    )
    pipeline = "awk '{print $7}' access.log | sort | uniq -c | sort -rn | head -5"
    expected = subprocess.check_output(pipeline, shell=True, cwd=tmp_path, text=True).split()
    top = example("top_urls", tmp_path / "access.log", "--format", "lines", "--param", "top=5")[
        "top"
    ]
    assert [word for entry in top for word in (str(entry["count"]), entry["url"])] == expected


@pytest.mark.parametrize("join", ["merge", "hash", "broadcast"])
def test_join_users(example, tmp_path, join):
    events, countries = shop_events(), {f"u{n}": f"country {n % 7}" for n in range(20, 400)}
    users = write_csv(tmp_path / "users.csv", countries.items(), ("user_id", "country"))
    inputs = f"users={users}", f"events={write_csv(tmp_path / 'events.csv', events)}"
    expected = Counter(countries[user] for user, *_ in events if user in countries)
    assert example("join_users", *inputs, "--param", f"join={join}") == expected


def test_reconcile(example, tmp_path):
    header = ("reference", "amount")
    ours = write_csv(tmp_path / "ours.csv", [("a", "0.30"), ("b", "5"), ("c", "1")], header)
    bank = write_csv(
        tmp_path / "bank.csv", [("a", "0.1"), ("a", "0.2"), ("b", "4"), ("d", "2")], header
    )
    assert example("reconcile", f"payments={ours}", f"bank={bank}") == {
        "b": {"ours": "5", "bank": "4"},
        "c": {"ours": "1", "bank": "0"},
        "d": {"ours": "0", "bank": "2"},
    }


def test_search_index(example, tmp_path, store):
    chance = random.Random(1)
    texts = [
        " ".join(chance.sample(["Red", "kettle", "blue", "mug,", "tea"], 3)) for _ in range(50)
    ]
    lines = (json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts))
    (tmp_path / "documents.jsonl").write_text("".join(lines))
    example("search_index", tmp_path / "documents.jsonl")
    found = subprocess.check_output(
        [sys.executable, PROJECT / "examples/search_index.py", store.location, "red", "mug"]
    )
    assert json.loads(found) == [
        n for n, text in enumerate(texts) if "Red" in text and "mug" in text
    ]


def test_pagerank(example, tmp_path):
    graph = networkx.gnm_random_graph(80, 200, seed=1, directed=True)
    graph.remove_nodes_from(list(networkx.isolates(graph)))
    ranks = example(
        "pagerank", write_csv(tmp_path / "links.csv", graph.edges, ("source", "target"))
    )
    expected = {str(page): rank for page, rank in networkx.pagerank(graph, tol=1e-10).items()}
    assert ranks == pytest.approx(expected, abs=1e-6)
