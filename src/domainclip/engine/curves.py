"""Training curves in TensorBoard's format."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from uuid import uuid4

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from domainclip.files import writing

FILES = "events.out.tfevents.*"


class Curves:
    """Writes in the caller's thread. `SummaryWriter` has a thread of its own, where a full disk gives a traceback."""

    def __init__(self, folder: Path, first_step: int) -> None:
        """Points from `first_step` on that an interrupted attempt has left are hidden."""
        self._path = folder / FILES.replace("*", f"{time.time():.6f}.{uuid4().hex[:8]}")
        restart = Event(wall_time=time.time(), step=first_step, session_log=SessionLog(status=SessionLog.START))
        self._append([Event(wall_time=time.time(), file_version="brain.Event:2"), restart])

    def add(self, points: Iterable[tuple[str, int, float]]) -> None:
        """Each point is a curve's name, a step and a value."""
        self._append(
            Event(
                wall_time=time.time(), step=step, summary=Summary(value=[Summary.Value(tag=name, simple_value=value)])
            )
            for name, step, value in points
        )

    def _append(self, events: Iterable[Any]) -> None:
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())
