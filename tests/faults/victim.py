"""A real worker in a process of its own, with a tripwire at each stage of a batch."""

import logging
import os
import signal
import threading
import time

import torch
from kafka.structs import ConsumerGroupMetadata
from support import FORKS

from feedlabel.connections import CheckedProducer
from feedlabel.model import Classifier
from feedlabel.worker import Worker
from feedlabel.worker.labeller import Labeller
from feedlabel.worker.mirror import Mirror
from feedlabel.worker.transaction import Committer

# Each stage is the moment before or after one of the product's own methods.
STAGES = {
    "polled": (Labeller, "process", "before"),
    "labelled": (Labeller, "process", "after"),
    "committing": (Committer, "commit", "before"),
    "queued": (CheckedProducer, "confirm", "before"),
    "sent": (CheckedProducer, "confirm", "after"),
    "offsets added": (CheckedProducer, "add_offsets", "after"),
    "committed": (CheckedProducer, "commit", "after"),
    "mirroring": (Mirror, "_write", "before"),
    "model": (Classifier, "logits", "before"),
}


class Victim:
    def __init__(self, settings, log, without=None):
        self._pipe, theirs = FORKS.Pipe()
        self.process = FORKS.Process(target=_run, args=(settings, log, theirs, without), daemon=True)
        self.process.start()

    def arm(self, stage, action, seconds=0):
        """At the next batch to reach `stage`: `kill`, `freeze`, `sleep` or `out of memory`."""
        self._pipe.send((stage, action, seconds))

    def tripped(self):
        return self._pipe.poll() and self._pipe.recv()

    def signal(self, number):
        os.kill(self.process.pid, number)


def _run(settings, log, pipe, without):
    torch.set_num_threads(1)
    logging.basicConfig(
        filename=log, level="INFO", format="%(asctime)s %(process)d %(threadName)s %(message)s"
    )
    logging.getLogger("kafka").setLevel("CRITICAL")
    _remove_guard(without)
    armed, lock = {}, threading.Lock()

    def trip(stage):
        with lock:
            if pipe.poll():
                wanted, *order = pipe.recv()
                armed[wanted] = order
            if stage not in armed:
                return
            action, seconds = armed.pop(stage)
            pipe.send(True)
        if action == "out of memory":
            raise torch.OutOfMemoryError
        if action == "sleep":
            time.sleep(seconds)
        else:
            os.kill(os.getpid(), signal.SIGKILL if action == "kill" else signal.SIGSTOP)

    for stage, (owner, name, when) in STAGES.items():
        setattr(owner, name, _tripwire(getattr(owner, name), stage, when, trip))
    worker = Worker(settings)
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=worker.stop).start())
    worker.run()


def _tripwire(method, stage, when, trip):
    def wired(self, *arguments):
        # Not the worker's check of its own model, which has one document, nor the mirror when it is idle.
        matters = {"model": lambda: len(arguments[0]) > 1, "mirroring": lambda: arguments[3]}.get(
            stage, lambda: True
        )()
        if when == "before" and matters:
            trip(stage)
        value = method(self, *arguments)
        if when == "after":
            trip(stage)
        return value

    return wired


def _remove_guard(name):
    if name == "fencing":  # as when the membership is read after a slow batch
        add = CheckedProducer.add_offsets
        CheckedProducer.add_offsets = lambda self, offsets, membership, seconds: add(
            self, offsets, ConsumerGroupMetadata(membership.group_id), seconds
        )
    elif name is not None:
        raise ValueError(f"no guard named {name}")
