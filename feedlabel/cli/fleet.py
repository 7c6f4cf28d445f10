"""Several worker processes under one command, since one Python process cannot keep a GPU busy."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import wait

from feedlabel.cli.signals import on_stop_signal
from feedlabel.errors import FeedlabelError
from feedlabel.settings import Settings


def run_fleet(serve: Callable[[Settings], None], settings: Settings, count: int) -> None:
    """They listen on consecutive ports and share the cores. When one ends, all do."""
    host, _, port = settings.listen.rpartition(":")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores // count, 1)))
    members = []
    for number in range(count):
        own = settings.model_copy(update={"listen": f"{host}:{int(port) and int(port) + number}"})
        # A port that the user did not choose may still give way to a free one.
        own.model_fields_set.intersection_update(settings.model_fields_set)
        members.append(multiprocessing.get_context("spawn").Process(target=_member, args=(serve, own)))
        members[-1].start()
    stopping, tell = multiprocessing.Pipe(duplex=False)
    on_stop_signal(lambda: tell.send(None))
    wait([stopping, *(member.sentinel for member in members)])
    for member in members:
        member.terminate()
    for member in members:
        member.join()
    if failed := [member.exitcode for member in members if member.exitcode not in (0, -signal.SIGTERM)]:
        raise FeedlabelError(f"A worker process ended with status {failed[0]}, so the others were stopped.")


def _member(serve: Callable[[Settings], None], settings: Settings) -> None:
    os.setpgrp()  # Ctrl-C reaches the leader alone, so each member is asked to stop just once

    def follow_leader() -> None:
        if leader := multiprocessing.parent_process():
            leader.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_leader, daemon=True).start()
    serve(settings)
