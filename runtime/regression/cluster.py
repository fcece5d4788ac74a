"""Running calls on a Dask cluster.

A Dask worker hands each call to a child process. So a crash costs neither the worker nor its other
tasks, and the call can run in the client's folder. Calls and results travel as bytes, which spares
the scheduler and the workers the import of the engine.
"""

from __future__ import annotations

import logging
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pebble import ProcessExpired

from passlens.runtime.errors import PasslensError, missing_extra, one_line
from passlens.runtime.workers import worker_pool

T = TypeVar("T")

LOCAL = "local"
_WAIT_SECONDS = 60
_LOOPBACK = "127.0.0.1"

_thread = threading.local()


def on_cluster(
    address: str, calls: Sequence[Callable[[], T]], workers: int
) -> Iterator[tuple[int, T | None]]:
    """Each call's position and result, as they end. The result is None if it kills its process.

    `workers` is for the address "local".
    """
    with _connected(address, workers) as client:
        from distributed import KilledWorker, as_completed

        def submit(at: int) -> Any:
            call = pickle.dumps(calls[at])
            return client.submit(_in_child, str(Path.cwd()), call, pure=False, retries=1)

        def result(future: Any) -> T | None:
            try:
                return pickle.loads(future.result())  # type: ignore[no-any-return]
            except ProcessExpired:
                return None
            except (CancelledError, OSError) as error:
                raise PasslensError(f"The Dask cluster was lost: {one_line(error)}") from error
            except ImportError as error:
                raise PasslensError(f"Install this passlens on every worker: {error}.") from error

        futures, suspects = {submit(at): at for at in range(len(calls))}, []
        for future in as_completed(futures, loop=client.loop):
            try:
                yield futures[future], result(future)
            except KilledWorker:
                suspects.append(futures[future])
        # Dask blames every task that a dying worker held, so each is tried once more, alone.
        for at in suspects:
            try:
                yield at, result(submit(at))
            except KilledWorker:
                yield at, None


@contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    import dask
    from distributed import LocalCluster

    with (
        # Dask would drop a worker that is not back in 15 seconds, and we would wait for ever.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1 day"}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            # The scheduler's health check cannot be switched off, and would take the port 8787.
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _connected(address: str, workers: int) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError as error:
        raise missing_extra("--dask", "dask") from error
    with ExitStack() as stack:
        target = stack.enter_context(local_cluster(workers)) if address == LOCAL else address
        try:
            client = stack.enter_context(Client(target, set_as_default=False))
        except (OSError, ValueError) as error:
            raise PasslensError(
                f'No Dask scheduler answers at "{address}": {one_line(error)}'
            ) from error
        try:
            client.wait_for_workers(1, _WAIT_SECONDS)
        except TimeoutError as error:
            raise PasslensError(
                f'The Dask cluster at "{address}" has no worker. Start one with `dask worker`.'
            ) from error
        yield client


def _in_child(folder: str, call: bytes) -> bytes:
    if not hasattr(_thread, "pool"):
        _thread.pool = worker_pool(1)
    return _thread.pool.schedule(_in_folder, (folder, call)).result()  # type: ignore[no-any-return]


def _in_folder(folder: str, call: bytes) -> bytes:
    try:
        os.chdir(folder)
    except OSError as error:
        raise PasslensError(
            f'A Dask worker cannot open "{folder}": {error.strerror}. '
            "The workers need the same files under the same paths."
        ) from error
    return pickle.dumps(pickle.loads(call)())
