"""The driver's side of training's events: the terminal, the run's log, and a request to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from fourdiff_platform.io.terminal import Bar, say, warn
from fourdiff_platform.runs.log import RunLog
from fourdiff_platform.training.job import Interrupted
from fourdiff_platform.training.logger import Event


class Journal:
    def __init__(
        self,
        listener: Callable[[Event], None] = lambda event: None,
        plain: bool = False,
    ) -> None:
        """With `plain`, no bar is redrawn over a debugger's prompt."""
        self.listener, self.plain = listener, plain
        self.log: RunLog | None = None
        self.check: Callable[[], None] = lambda: None  # raises if the driver must not go on
        self.signal = 0  # the one that asked training to stop
        self.training = False
        self.pairs_at_once: int | None = None
        self._bars = ExitStack()
        self._bar: Bar | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self.pairs_at_once = None
        try:
            with self._bars:
                yield
        finally:
            self.training, self._bar = False, None

    def handle(self, event: Event) -> None:
        match event["kind"]:
            case "start":
                self.training, self.pairs_at_once = True, event["pairs_at_once"]
                say(f"{'Resuming' if event['step'] else 'Starting'} at step {event['step']}: {event['setup']}.")
            case "progress":
                if self._bar is None or self._bar.title != event["title"]:
                    self._bars.close()
                    self._bar = self._bars.enter_context(Bar(event["title"], event["total"], self.plain))
                self._bar.update(event["done"], event["note"])
            case "validation":
                say(
                    f"Step {event['step']} validation: " + ", ".join(f"{k} {v:.4g}" for k, v in event["scores"].items())
                )
            case "note":
                say(event["message"])
            case "warning":
                warn(event["message"])
        if self.log:
            _record(self.log, event)
        self.listener(event)

    def warn(self, message: str) -> None:
        self.handle({"kind": "warning", "message": message})

    def interrupt(self, number: int) -> None:
        """For a signal. Training stops at its next step, with a checkpoint; anything else stops at once."""
        if self.signal or not self.training:
            raise Interrupted(number)
        self.signal = number
        say("Saving a checkpoint before stopping. Interrupt again to stop without it.")

    def check_waiting(self) -> None:
        """For a driver that has no workers at the moment."""
        self.check()
        if self.signal:
            raise Interrupted(self.signal)


def _record(log: RunLog, event: Event) -> None:
    match event["kind"]:
        case "start":
            log.rewind(event["step"])
        case "log":
            log.add(event["values"])
        case "validation":
            log.add({"step": event["step"], **{f"val_{k}": v for k, v in event["scores"].items()}}, event["sheet"])
        case "output":
            log.add_output(event["rank"], event["text"])


@contextmanager
def catching_signals(stop: Callable[[int], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    earlier = {number: signal.signal(number, lambda caught, frame: stop(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
