"""Contexts, their settings, and the default one."""

import os
import pickle
import warnings

import numpy as np
import pytest
from tests.python.core.support import MIB, filled, run

import stepwell as sw


@pytest.mark.parametrize(
    "size", [3 * MIB // 2, np.int32(3 * MIB // 2), 1.5 * MIB, "1.5MB", "1.5m", "1536 KiB"]
)
def test_size_is_bytes_or_a_number_with_a_unit(size):
    assert sw.Context(offload_cpu_size=size).settings["offload_cpu_size"] == 1572864


def test_settings_come_back_as_python_values(tmp_path):
    given = {
        "offload_cpu_size": 64 * MIB,
        "cpu_ratio": 0.25,
        "offload_disk_size": 0,
        "offload_path": os.fsdecode(bytes(tmp_path) + b"/new \xc3\xa9\xff/swap"),
        "enable_aio": False,
        "aio_queue_depth": 7,
        "aio_engine": "threads",
        "threads": 3,
    }
    context = sw.Context(**given)
    read = {name: context.settings[name] for name in given}
    assert repr(read) == repr(given)
    assert context.settings["cpu_size_configured"] is True
    assert context.stats()["host_budget_bytes"] == 16 * MIB
    assert f"offload_cpu_size={64 * MIB}" in repr(context)


@pytest.mark.parametrize("given", [{}, {"offload_cpu_size": "1TB", "cpu_ratio": 1e-5 / 3}])
def test_settings_that_are_read_back_can_be_set_again(given):
    settings = sw.Context(**given).settings
    assert settings["cpu_size_configured"] is bool(given)
    assert sw.Context(**settings).settings == {**settings, "cpu_size_configured": True}


def test_keyword_beats_environment_beats_file(tmp_path, monkeypatch):
    config = tmp_path / "stepwell.ini"
    config.write_text("threads = 1\naio_queue_depth = 1\noffload_disk_size = 1\n")
    monkeypatch.setenv("STEPWELL_THREADS", "2")
    monkeypatch.setenv("STEPWELL_AIO_QUEUE_DEPTH", "2")
    settings = sw.Context(config=config, threads=3, aio_queue_depth=None).settings
    assert [settings[n] for n in ("threads", "aio_queue_depth", "offload_disk_size")] == [3, 2, 1]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"offload_cpu_sise": "1GB"}, ValueError, "offload_cpu_size"),
        ({"offload_cpu_sise": None}, ValueError, "offload_cpu_size"),
        ({"offload_cpu_size": "1 parsec"}, ValueError, "parsec"),
        ({"offload_cpu_size": -1}, ValueError, "offload_cpu_size"),
        ({"offload_cpu_size": True}, ValueError, "offload_cpu_size"),
        ({"offload_cpu_size": [1]}, TypeError, "offload_cpu_size"),
        ({"cpu_ratio": 0}, ValueError, "cpu_ratio"),
        ({"cpu_ratio": float("nan")}, ValueError, "cpu_ratio"),
        ({"threads": 1.5}, ValueError, "threads"),
        ({"aio_engine": "magic"}, ValueError, "io_uring"),
        ({"cpu_size_configured": True}, ValueError, "read-only"),
        ({"offload_path": "a\0b"}, ValueError, "NUL"),
        ({"config": "no-such-file.ini"}, FileNotFoundError, "no-such-file.ini"),
    ],
)
def test_bad_setting_is_refused_with_its_cause(settings, error, message):
    with pytest.raises(error, match=message):
        sw.Context(**settings)


def test_warning_points_at_the_callers_line(monkeypatch):
    monkeypatch.setenv("STEPWELL_THREDS", "2")
    with pytest.warns(RuntimeWarning, match="STEPWELL_THREADS") as caught:
        sw.Context()
        sw.set_offload_context({})
    assert [warning.filename for warning in caught] == [__file__] * 2
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error")
        sw.Context()


def test_stats_follow_the_work(tmp_path):
    context = sw.Context(offload_cpu_size="1MB", offload_path=tmp_path, aio_engine="threads")
    assert context.stats()["bytes_written"] == context.stats()["disk_bytes"] == 0
    table = filled(8192, 128, context=context)
    table.digest()
    stats = context.stats()
    assert 0 < stats["host_bytes"] <= stats["host_peak_bytes"] <= MIB
    assert 3 * MIB < stats["disk_bytes"] <= stats["disk_peak_bytes"]
    assert min(stats["bytes_read"], stats["bytes_written"]) > 3 * MIB
    assert stats["io_engine"] == "threads"
    assert (type(stats["stall_seconds"]), type(stats["direct_io"])) == (float, bool)
    assert list(tmp_path.iterdir()) == []


def test_context_is_not_pickled(roomy):
    with pytest.raises(TypeError, match="settings"):
        pickle.dumps(roomy)


def test_default_context_takes_changes_only_while_it_has_no_table():
    # In a process of its own, since the default context lasts as long as that.
    printed = run("""
        def attempt(settings):
            try:
                sw.set_offload_context(settings)
            except Exception as error:
                print(type(error).__name__, end=" ")
            now = sw.get_offload_context()
            print(now["offload_cpu_size"] >> 20, now["threads"])

        attempt({"offload_cpu_size": "8MB", "threads": 3})
        attempt({"THREADS": 4})
        attempt({"threads": 5})
        attempt({"threads": 6, "offload_cpu_size": "much"})
        attempt("threads=6")
        attempt(sw.get_offload_context())
        first, second = sw.Table(2), sw.Table(2)
        print(first.context is second.context, first.context.settings == sw.get_offload_context())
        attempt({"threads": 7})
        first.close()
        attempt({"threads": 7})
        del second
        attempt({"threads": 7})
        with sw.Table(2).context as default:
            kept = sw.Table(2)
        print(sw.Table(2).context.stats()["host_bytes"] == kept.context.stats()["host_bytes"])
        attempt({"threads": 8})
    """)
    assert printed.splitlines() == [
        "8 3",
        "8 4",
        "8 5",
        "ValueError 8 5",
        "TypeError 8 5",
        "8 5",
        "True True",
        "RuntimeError 8 5",
        "RuntimeError 8 5",
        "8 7",
        "True",
        "RuntimeError 8 7",
    ]
