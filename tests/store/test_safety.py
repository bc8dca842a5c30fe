"""Killed processes, rival processes, full disks and files that are not ours."""

import asyncio
import random
import sqlite3
import subprocess
import threading
import time
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

import evalframe as ef
from evalframe._store import writer
from evalframe._store.file import sqlite_uri
from tests.support.quick import python, run

STUDY = """
    import os, sys, time, evalframe as ef
    log = os.open("calls.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    def target(query, repetition):
        time.sleep(0.004)
        os.write(log, f"{query} {repetition}\\n".encode())
        return query
    def slow(response):
        time.sleep(0.004)
        return True
    cases = list("abcdefghij")
    results = ef.run(target, cases, [slow], repetitions=60, concurrency=4, store="s.db")
    print(len(results), int(results.trials.passed.sum()))
"""


def calls(folder):
    log = folder / "calls.log"
    return log.read_text().splitlines() if log.exists() else []


def check(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT count(*) FROM trials").fetchone() == (600,)


def test_kill_9_loses_only_the_calls_in_flight(tmp_path):
    rng, lost = random.Random(0), 0
    for _ in range(3):
        process, goal = python(STUDY, tmp_path), len(calls(tmp_path)) + rng.randrange(1, 100)
        while len(calls(tmp_path)) < goal and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        process.communicate()
        stored = ef.load(tmp_path / "s.db")
        assert stored.stopped == "interrupt"
        assert 0 <= len(calls(tmp_path)) - len(stored) - lost <= 4
        lost = len(calls(tmp_path)) - len(stored)
    assert python(STUDY, tmp_path).communicate(timeout=120)[0].split() == ["600", "600"]
    assert len(calls(tmp_path)) == 600 + lost
    check(tmp_path / "s.db")


def test_two_processes_never_duplicate_a_trial(tmp_path):
    for process in [python(STUDY, tmp_path) for _ in range(3)]:
        out, err = process.communicate(timeout=120)
        assert out.split() == ["600", "600"], err
    assert len(calls(tmp_path)) == len(set(calls(tmp_path))) == 600
    check(tmp_path / "s.db")


def test_a_reply_is_committed_before_it_is_scored(tmp_path):
    def stored(response):
        return response in set(ef.load(tmp_path / "s.db").trials.response)

    assert run(str.upper, "abc", [stored], store=tmp_path / "s.db").trials.passed.all()


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    code = """
        import resource, evalframe as ef
        calls = []
        def target(query):
            calls.append(query)
            return "x" * 20_000
        options = dict(repetitions=200, store="s.db", progress=False)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))
        try:
            ef.run(target, ["q"], **options)
        except ef.RunStopped as stop:
            print("disk full" in str(stop), len(stop.results) == len(calls) < 200)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            stop.results.save("s.db")
        print(len(ef.run(target, ["q"], **options)), len(calls))
    """
    out, err = python(code, tmp_path).communicate(timeout=120)
    assert out.split() == ["True", "True", "200", "200"], err


def another_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE trials (x)")


def newer_store(path):
    run(str.upper).save(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")


def cut_store(path):
    run(str.upper).save(path)
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("my notes\n" * 99), "not an evalframe store"),
        (lambda path: path.write_text("x"), "not an evalframe store"),
        (another_database, "not an evalframe store"),
        (newer_store, "format 999.*Upgrade"),
        (cut_store, "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_alone(tmp_path, make, message):
    path, called = tmp_path / "s.db", []
    make(path)
    before = path.read_bytes()
    for attempt in (lambda: run(called.append, store=path), lambda: run(str.upper).save(path)):
        with pytest.raises(OSError, match=message):
            attempt()
    with pytest.raises(ValueError, match=message):
        ef.load(path)
    assert (path.read_bytes(), called) == (before, [])


def test_loading_makes_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="no store"):
        ef.load(tmp_path / "missing.db")
    assert not list(tmp_path.iterdir())


def test_an_awkward_path(tmp_path):
    path = tmp_path / "new folder" / "100% #1 ?é.db"
    run(str.upper, store=path)
    assert len(ef.load(str(path))) == 1


def test_a_copy_of_the_file_alone_lacks_only_the_last_moments(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_S", 0.01)

    def target(query, repetition):
        if repetition in (0, 3):
            time.sleep(0.2 if repetition else 0)
            # By another process: closing the file here would drop this one's locks on it.
            subprocess.run(["cp", tmp_path / "s.db", tmp_path / f"{repetition}.db"], check=True)
        return query

    run(target, repetitions=5, concurrency=1, store=tmp_path / "s.db")
    for n in (0, 3):
        copy = ef.load(tmp_path / f"{n}.db")
        assert (len(copy), copy.stopped) == (n, "interrupt")
        assert "unfinished" in repr(copy)


@pytest.mark.parametrize(
    "harm", ["cp s.db c.db; mv c.db s.db", "rm s.db", "mv s.db moved.db", "cp early.db s.db"]
)
def test_a_file_that_is_replaced_during_a_run_loses_no_trial(tmp_path, harm, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_S", 0)
    calls, path = [], tmp_path / "s.db"

    def target(query, repetition):
        calls.append(query)
        if command := {1: "cp s.db early.db", 30: harm}.get(repetition):
            time.sleep(0.05)
            subprocess.run(command, shell=True, cwd=tmp_path, check=True)
        return "x" * 2000

    with pytest.raises(ef.RunStopped, match=r"replaced|damaged") as stopped:
        run(target, repetitions=35, concurrency=1, store=path)
    assert len(stopped.value.results) == len(calls)
    stopped.value.results.save(tmp_path / "new.db" if "early" in harm else path)
    assert len(ef.load(tmp_path / "new.db" if "early" in harm else path)) == len(calls)


def test_a_locked_store_delays_no_call(tmp_path):
    async def target(query, repetition):
        if repetition == 0:  # its commit finds the store locked, while the others are under way
            other = sqlite3.connect(tmp_path / "s.db", check_same_thread=False)
            other.execute("BEGIN IMMEDIATE")
            threading.Timer(1, other.close).start()
        else:
            await asyncio.sleep(0.1)
        return query

    results = run(target, repetitions=6, timeout=0.8, store=tmp_path / "s.db")
    assert set(results.trials["status"]) == {"ok"}
    assert len(ef.load(tmp_path / "s.db")) == 6


def test_the_address_of_a_store_on_a_windows_share(tmp_path):
    share = PureWindowsPath(r"\\server\team\my study.db")
    assert sqlite_uri(share, "rw") == "file:////server/team/my%20study.db?mode=rw"
    # SQLite reads that form as a path that starts with two slashes, and so does Linux.
    run(str.upper, store=tmp_path / "s.db")
    address = sqlite_uri(PureWindowsPath(f"/{tmp_path}/s.db"), "rw")
    with closing(sqlite3.connect(address, uri=True)) as db:
        assert db.execute("SELECT count(*) FROM trials").fetchone() == (1,)
