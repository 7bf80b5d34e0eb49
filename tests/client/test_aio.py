"""What only the async client has: an event loop to keep free, and cancellation."""

import asyncio

import numpy as np
import psutil
import pytest

import kio_client as kio
from tests.support.archives import assert_same, matrices, write_table
from tests.support.children import eventually, has_ended


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("x.ark", table := matrices(50, 300, 80))
    return table


async def test_a_wait_that_times_out_loses_nothing(table, tmp_path):
    reader = kio.aio.read("ark:until [ -e go ]; do sleep 0.02; done; cat x.ark |")
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(anext(reader), 0.1)
    (tmp_path / "go").touch()
    assert_same([entry async for entry in reader], table)


async def test_cancelling_a_task_ends_its_command(table, tmp_path):
    task = asyncio.create_task(kio.aio.load("echo $$ > pid; exec sleep 100 |"))
    await asyncio.sleep(0)
    pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    assert psutil.pid_exists(pid)
    task.cancel()
    await asyncio.wait([task])
    eventually(lambda: has_ended(pid))


async def test_what_cannot_be_awaited_names_what_can(table):
    async with kio.aio.open("x.ark") as opened:
        with pytest.raises(TypeError, match="use `async for`"):
            iter(opened)
        with pytest.raises(TypeError, match=r"use `await table\.contains"):
            _ = "utt00000" in opened


async def test_tasks_share_a_table_and_a_reader(serve, table, tmp_path):
    url = f"{serve(tmp_path).url}/x.ark"
    async with kio.aio.open(url) as opened:
        values = await asyncio.gather(*(opened[key] for key in table))
        assert [key async for key in opened] == list(table)
    assert all(map(np.array_equal, values, table.values()))

    async def drain(reader):
        return [entry async for entry in reader]

    async with kio.aio.read(url) as reader:
        shares = await asyncio.gather(*(drain(reader) for _ in range(4)))
    assert_same(sorted((entry for share in shares for entry in share), key=lambda entry: entry[0]), table)
