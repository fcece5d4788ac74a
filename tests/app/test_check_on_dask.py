import json
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from passlens.runtime.regression import cluster as clusters
from passlens.sample_models import SAMPLES
from tests.app.wrong_rule import WRONG_RULE

dask = pytest.importorskip("dask")
pytest.importorskip("distributed")  # Loads its settings, which `config.set` would else remove.

FATAL_RULE = """
import os, passlens

@passlens.rule(passlens.op("Softmax", "x"))
def die(match):
    "Ends its process, as the system does when memory runs out."
    with open("tries", "a") as tries:
        tries.write("x")
    os._exit(9)
"""
KILLS_WORKER = """(
    (os := __import__("os")),
    open("tries", "ab", 0).write(b"x"),
    (tries := os.path.getsize("tries")) > {deaths}
    or os.kill(os.getppid(), 9)
    or __import__("time").sleep(600),
) and tries"""


@pytest.fixture(scope="module")
def cluster():
    # Dask gives up on a task at the first death, and not the fourth, which saves restarts.
    impatient = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with impatient, clusters.local_cluster(1) as started:
        yield started


@pytest.fixture
def check(cli):
    Path("models").mkdir()
    for name in ("cse_basic", "digits_cnn"):
        shutil.copy(SAMPLES[name].path, "models")
    return lambda *args: cli("check", "models", "--baselines", "baselines", "--json", *args)


def statuses(result):
    return result[0], [model["status"] for model in json.loads(result[1])["models"]]


def test_a_local_cluster_listens_only_on_loopback_and_has_no_dashboard(cluster):
    workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
    sockets = [s for process in (psutil.Process(), *workers) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
    assert not hasattr(cluster.scheduler, "bokeh_application")


def test_results_and_reports_equal_those_of_jobs(check, cluster):
    Path("models/broken.onnx").write_text("<html>")
    Path("wrong.py").write_text(WRONG_RULE.replace("Relu", "Softmax"))

    def outputs(*flags):
        reports = ("--junit", "r.xml", "--markdown", "r.md", "--report", "r.html")
        result = check("--rules", "wrong.py", "--level", "none", *reports, *flags)
        assert statuses(result) == (1, ["error", "missing", "failed"])
        texts = [result[1], *(Path(name).read_text("utf-8") for name in reports[1::2])]
        return [re.sub(r'(time="|"seconds": )[\d.e-]+', "", text) for text in texts]

    assert outputs("--dask", cluster.scheduler_address) == outputs("--jobs", 2)


def test_a_model_that_kills_its_process_is_tried_again_and_then_blamed(check, cluster):
    Path("fatal.py").write_text(FATAL_RULE)
    flags = ("--update", "--no-verify", "--level", "none", "--rules", "fatal.py")
    result = check(*flags, "--dask", cluster.scheduler_address)
    assert (statuses(result), Path("tries").read_text("utf-8")) == (
        (2, ["recorded", "error"]),
        "xx",
    )


@pytest.mark.parametrize(("deaths", "expected"), [(1, 2), (9, None)])
def test_a_lost_worker_costs_only_the_call_that_keeps_killing_it(cluster, cli, deaths, expected):
    # Plain calls, since after each death a check would import the engine again.
    killer = partial(eval, KILLS_WORKER.format(deaths=deaths), {})
    results = clusters.on_cluster(cluster.scheduler_address, [killer, partial(abs, -7)], 1)
    assert dict(results) == {0: expected, 1: 7}


def test_a_bad_address_or_a_missing_dask_is_explained(check, monkeypatch):
    code, _, err = check("--dask", "pigeon://127.0.0.1:1")
    assert (code, "No Dask scheduler answers" in err) == (2, True)
    monkeypatch.setitem(sys.modules, "distributed", None)
    code, _, err = check("--dask", "local")
    assert (code, "passlens[dask]" in err) == (2, True)
