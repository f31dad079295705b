import asyncio
import gc
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from multiprocessing.pool import ThreadPool


def step(trace, name):
    with trace.span(name):
        pass


def test_spans_nest_as_their_blocks_do(client, collector):
    with client.trace() as trace:
        with trace.span("outer") as outer:
            step(trace, "inner")
        step(trace, "next")
        trace.span("placed", parent_span_id=outer.span_id).end()
    assert collector.parents() == {
        "outer": "agent.run",
        "inner": "outer",
        "next": "agent.run",
        "placed": "outer",
    }


def test_a_thread_belongs_to_the_span_that_started_it_even_after_that_ended(client, collector):
    go = threading.Event()
    with client.trace() as trace:
        with trace.span("starter"):
            thread = threading.Thread(target=lambda: go.wait() and step(trace, "threaded"))
            thread.start()
        with trace.span("bystander"):
            go.set()
            thread.join()
    assert collector.parents()["threaded"] == "starter"


def test_work_in_a_pool_belongs_to_the_span_that_handed_it_over(client, collector):
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool, client.trace() as trace:
        for name in "ab":
            with trace.span(name):
                executor.submit(step, trace, name=f"{name} submitted").result()
                pool.starmap(step, [(trace, f"{name} mapped")])
    parents = collector.parents()
    assert [parents[f"{name} {how}"] for name in "ab" for how in ("submitted", "mapped")] == list("aabb")


def test_process_pools_work_as_before(client):
    with client.trace(), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(abs, -1).result() == 1


def test_concurrent_tasks_and_traces_stay_apart(client, collector):
    async def branch(trace, name):
        async with trace.span(name):
            await asyncio.sleep(0)
            step(trace, f"{name} awaited")
            await asyncio.get_running_loop().run_in_executor(None, step, trace, f"{name} threaded")

    async def run(run_id):
        async with client.trace(trace_id=run_id) as trace:
            await asyncio.gather(branch(trace, f"{run_id}1"), branch(trace, f"{run_id}2"))
        return trace.result

    async def main():
        return await asyncio.gather(run("a"), run("b"))

    assert asyncio.run(main()) == [{"run": {}}] * 2
    spans = collector.spans()
    for name in ("a1", "a2", "b1", "b2"):
        for how in ("awaited", "threaded"):
            assert (spans[f"{name} {how}"].run_id, spans[f"{name} {how}"].parent_id) == (
                name[0],
                spans[name].id,
            )


def test_a_span_never_takes_a_parent_from_another_trace(client, collector):
    with client.trace() as outer, outer.span("host"), client.trace() as inner, inner.span("guest"):
        step(outer, "back")
    assert collector.parents()["back"] == "host"
    assert collector.spans()["guest"].parent_id == collector.documents()[0]["spans"][-1]["span_id"]


def test_a_generator_that_closes_late_neither_fails_nor_captures_later_spans(client, collector):
    def stream(trace):
        with trace.span("stream"):
            yield

    with client.trace() as trace:
        with trace.span("reader"):
            chunks = stream(trace)
            next(chunks)
        with trace.span("later"):
            chunks.close()
            step(trace, "last")
    assert collector.parents() == {
        "reader": "agent.run",
        "stream": "reader",
        "later": "agent.run",
        "last": "later",
    }
    assert collector.spans()["stream"].status == "ok"


def test_a_span_that_outlives_its_trace_is_sent_open_and_then_ended(client, collector):
    with client.trace() as trace:
        span = trace.span("background")
    assert collector.spans()["background"].end_ns is None
    span.end()
    assert collector.spans()["background"].end_ns
    assert "status" not in collector.documents()[-1]


def test_a_job_that_reschedules_itself_does_not_keep_its_past_traces(client):
    def job(left):
        with client.trace() as trace:
            traces.append(weakref.ref(trace))
            if left:
                jobs.append(threading.Thread(target=job, args=(left - 1,)))
                jobs[-1].start()

    traces, jobs = [], []
    job(4)
    for thread in jobs:
        thread.join()
    del jobs[:-1]
    gc.collect()
    assert [trace() for trace in traces[:3]] == [None] * 3
