"""What commands show. Names that come from users' files are never read as markup."""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
LINE_SECONDS = 15


def say(text: str) -> None:
    console.print(text)


def warn(text: str) -> None:
    console.print(f"Warning: {text}", style="yellow")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(str(cell) for cell in row))
    Console(markup=False, highlight=False, emoji=False, width=None if console.is_terminal else 200).print(table)


class Bar:
    """A progress bar with the time left. In a job's log, or if `plain`, it is a line every few seconds instead."""

    def __init__(self, title: str, total: int, plain: bool = False) -> None:
        self.title, self.total = title, total
        self.live = console.is_terminal and not plain
        columns = TextColumn(title, markup=False), BarColumn(24), TextColumn("{task.description}", markup=False)
        self.progress = Progress(*columns, console=console, auto_refresh=False, disable=not self.live)
        self.task = self.progress.add_task("starting", total=total)
        self.first: tuple[float, int] | None = None
        self.printed = -float(LINE_SECONDS)

    def __enter__(self) -> Self:
        self.progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.live:
            self.progress.stop()

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        if self.first is None or done < self.first[1]:
            self.first = now, done  # the rate leaves out start-up, and work done before a resume
        text = f"{done}/{self.total}"
        if self.first[1] < done < self.total:
            left = (now - self.first[0]) / (done - self.first[1]) * (self.total - done)
            text += f"  {timedelta(seconds=round(left))} left"
        text = f"{text}  {note}".rstrip()
        if self.live:
            self.progress.update(self.task, completed=done, description=text, refresh=True)
        elif now - self.printed >= LINE_SECONDS or done == self.total:
            self.printed = now
            say(f"{self.title} {text}")
