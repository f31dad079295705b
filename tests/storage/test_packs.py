"""Large batches, whose attributes DuckDB holds in packs. The contract tests run on packs too."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

from spanreel.model.errors import PartlyRefused
from spanreel.model.query import Page, RunFilter
from spanreel.model.settings import Limits
from spanreel.storage.duckdb import pack_sql, packs
from spanreel.storage.duckdb.store import DuckDBStore
from tests.storage.records import batch, span


def texted(run, id, text, size=1000):
    return span(run, id, None if id == "0" else "0", attributes={"text": text.ljust(size, "."), "n": id})


def runs(names, spans=40, word="said"):
    return batch(*(texted(name, str(n), f"{name} {word} {n}") for name in names for n in range(spans)))


def packs_holding(store, word):
    sql = store.statement()
    hits = pack_sql.hits("records", sql.bind(f'["{word}"]'), with_texts=False)
    return store.rows(sql, f"SELECT count(DISTINCT seq) FROM ({hits})")[0][0]


def found(store, text):
    return sorted(run.id for run in store.find(RunFilter(text=text, deep=True), Page())[0])


def texts(store, run):
    return {s.id: s.attributes["text"].rstrip(".") for s in store.load(("p", run))[1].spans}


@pytest.fixture
def store(tmp_path):
    with closing(DuckDBStore(tmp_path, Limits(max_spans_per_run=2000))) as store:
        yield store


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_batches_reads_back_whole_before_and_after_a_compaction(store, seed):
    pick, expected = random.Random(seed), {}
    for turn in range(6):
        spans = [
            texted(f"r{pick.randrange(9)}", str(pick.randrange(300)), f"é{turn} {n}", pick.choice(sizes))
            for sizes in [pick.choice([(0, 300), (9000,), (50,) * 200 + (200_000,)])]
            for n in range(pick.choice([1, 70, 513, 1100]))
        ]
        store.write(batch(*spans))
        expected |= {(s.run_id, s.id): s.attributes for s in spans}
    store.delete([("p", "r0")], forever=False)
    expected = {key: value for key, value in expected.items() if key[0] != "r0"}
    for _ in range(2):
        loaded = store.load_many(store.keys(RunFilter())).values()
        assert {(s.run_id, s.id): s.attributes for _, records in loaded for s in records.spans} == expected
        store.compact()


def test_compaction_leaves_no_deleted_or_replaced_text_in_a_pack(store):
    store.write(runs(["erased", "beside"]))
    store.write(runs(["resent", "other"], word="before"))
    store.write(runs(["whole", "kept"]))
    store.write(batch(texted("resent", "7", "after")))
    store.delete([("p", "erased")], forever=True)
    assert (packs_holding(store, "erased said"), packs_holding(store, "resent before 7")) == (1, 1)
    assert found(store, "erased said") == found(store, "resent before 7") == []
    store.compact()
    assert (packs_holding(store, "erased said"), packs_holding(store, "resent before 7")) == (0, 0)
    assert packs_holding(store, "whole said") == 1
    assert texts(store, "beside") == {str(n): f"beside said {n}" for n in range(40)}


def test_a_pack_holds_no_byte_of_the_next_one(store):
    store.write(runs(["kept", "erased"], 300))
    store.delete([("p", "erased")], forever=True)
    store.compact()
    [(pack,)] = store.rows(store.statement(), "SELECT pack FROM records WHERE pack IS NOT NULL")
    *_, every_byte = packs.unpack(pa.scalar(pack)).buffers()
    assert every_byte.to_pybytes().endswith(b'"n":"299"}')


def test_a_run_that_is_refused_or_was_erased_reaches_no_pack(store):
    store.delete([("p", "erased")], forever=True)
    store.write(runs(["erased", "beside"]))
    with pytest.raises(PartlyRefused):
        store.write(batch(*runs(["large"], 2001).spans, *runs(["small"]).spans))
    assert packs_holding(store, "erased|large") == 0
    assert found(store, "said 39") == ["beside", "small"]


def test_new_records_never_take_the_places_of_deleted_ones(tmp_path):
    with closing(DuckDBStore(tmp_path)) as store:
        store.write(runs(["first", "deleted"]))
        store.delete([("p", "deleted")], forever=False)
    with closing(DuckDBStore(tmp_path)) as store:
        store.write(runs(["new", "newer"]))
        assert found(store, "deleted said") == []
        assert texts(store, "new")["3"] == "new said 3"


def test_queries_unpack_while_checkpoints_and_writes_go_on(store):
    """Unpacking is a query inside a query, which must wait for nothing that waits for the outer one."""
    store.write(runs(["a", "b"], 1500))
    text = "SELECT count(*) FROM spans WHERE run_id = 'a' AND attributes->>'text' LIKE 'a said%'"

    def read(_):
        return store.query(text, projects=None, hidden_projects=(), max_rows=1, timeout_seconds=30).rows[0][0]

    with ThreadPoolExecutor(3) as pool:
        counts = pool.map(read, range(24))
        for number in range(12):
            store.write(runs([f"x{number}", f"y{number}"]))
            store.rows(store.statement(), "CHECKPOINT")
        assert set(counts) == {1500}
