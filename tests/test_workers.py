import os
import signal
import subprocess
import sys
import time

import pytest
from pebble import ProcessExpired

from passlens.runtime.workers import stop_pool, worker_pool

ENDLESS_CALL_INTO_C = "print('busy', flush=True); sum(range(10**12))"


def run_script(folder, text):
    """Workers inherit the pipe, so reading it to its end waits for their end too."""
    (script := folder / "script.py").write_text(text)
    command = [sys.executable, "-P", script]
    return subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_a_task_that_dies_overruns_or_is_cancelled_leaves_the_pool_working():
    pool = worker_pool(1)
    with pytest.raises(ProcessExpired):
        pool.schedule(os._exit, [9]).result()
    with pytest.raises(TimeoutError):
        pool.schedule(exec, [ENDLESS_CALL_INTO_C], timeout=0.01).result()
    task = pool.schedule(exec, [ENDLESS_CALL_INTO_C])
    while not task.running():
        time.sleep(0.01)
    assert task.cancel()
    assert pool.schedule(abs, [-1]).result(120) == 1
    stop_pool(pool)


def test_a_script_needs_no_guard_and_no_file_of_its_folder_runs(tmp_path):
    (tmp_path / "random.py").write_text("print('shadowed')")
    script = run_script(
        tmp_path,
        "from passlens.viz.drawing.graphviz_pool import run_graphviz\n"
        "print('once', b'node a' in run_graphviz('digraph {a}', 'plain'))",
    )
    assert script.communicate(timeout=120)[0] == "once True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="It needs fork.")
def test_a_worker_of_the_users_own_pool_can_draw_and_end(tmp_path):
    script = run_script(
        tmp_path,
        "import concurrent.futures, multiprocessing\n"
        "from passlens.viz.drawing.graphviz_pool import run_graphviz\n"
        "fork, task = multiprocessing.get_context('fork'), ('digraph {a}', 'plain')\n"
        "wanted = run_graphviz(*task)\n"
        "with fork.Pool(1) as pool: print(pool.apply(run_graphviz, task) == wanted)\n"
        "with concurrent.futures.ProcessPoolExecutor(1, fork) as pool:\n"
        "    print(pool.submit(run_graphviz, *task).result() == wanted)",
    )
    assert script.communicate(timeout=120)[0] == "True\nTrue\n"


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the call into C must return first.")
def test_busy_and_idle_workers_end_when_their_parent_is_killed(tmp_path):
    script = run_script(
        tmp_path,
        "from passlens.runtime.workers import worker_pool\n"
        f"worker_pool(2).schedule(exec, [{ENDLESS_CALL_INTO_C!r}]).result()",
    )
    assert script.stdout.readline() == "busy\n"
    script.kill()
    assert script.communicate(timeout=120)[0] == ""
    assert script.returncode == -signal.SIGKILL


@pytest.mark.skipif(sys.platform == "win32", reason="It sends Ctrl-C only to a whole console.")
def test_a_worker_says_nothing_of_ctrl_c_as_it_starts_nor_of_its_own_pool_as_it_ends(tmp_path):
    script = run_script(
        tmp_path,
        "import multiprocessing, os, signal\n"
        "from passlens.runtime.workers import stop_pool, worker_pool\n"
        "pool = worker_pool(1)\n"
        "os.kill(multiprocessing.active_children()[0].pid, signal.SIGINT)\n"
        "nested = 'import passlens.runtime.workers as w; w.kept = w.worker_pool(1)'\n"
        "pool.schedule(exec, [nested]).result(60)\n"
        "print(pool.schedule(signal.pthread_sigmask, [signal.SIG_BLOCK, []]).result(60))\n"
        "stop_pool(pool)",
    )
    assert script.communicate(timeout=120)[0] == "set()\n"


def test_workers_that_share_the_pipes_get_each_task_and_result_whole():
    pool, texts = worker_pool(2), [bytes([at]) * 200_000 for at in range(60)]
    assert list(pool.map(bytes, texts, timeout=120).result()) == texts
    stop_pool(pool)
