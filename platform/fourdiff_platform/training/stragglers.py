"""Noticing that training has stalled, and which ranks the others are waiting for."""

from typing import NamedTuple

from fourdiff_platform.training.logger import Stage

LATE_SECONDS, LATE_STARTING_SECONDS, LATE_COMPILING_SECONDS = 30, 120, 1200
SILENT_SECONDS = 10
RANKS_NAMED = 4


class Heartbeat(NamedTuple):
    rank: int
    host: str
    step: int
    stage: Stage
    ticks: int
    frame: str  # the line of Python that it is running


class Stragglers:
    """Times are in seconds on the driver's clock."""

    def __init__(self, now: float) -> None:
        self.heard: dict[int, tuple[float, Heartbeat]] = {}
        self.moved = now  # when any rank last got anywhere
        self.usual = 0.0  # the longest pause that training has come back from
        self.warned = 0.0

    def hear(self, beat: Heartbeat, now: float) -> None:
        earlier = self.heard[beat.rank][1] if beat.rank in self.heard else None
        if earlier is None or earlier.ticks != beat.ticks:
            if earlier and earlier.step > 1:  # the first step warms up
                self.usual = max(self.usual, now - self.moved)
            self.moved, self.warned = now, 0.0
        self.heard[beat.rank] = now, beat

    @property
    def patience(self) -> float:
        if any(beat.stage == Stage.COMPILING for _, beat in self.heard.values()):
            return LATE_COMPILING_SECONDS
        has_begun = any(beat.step for _, beat in self.heard.values())
        return min(max(LATE_SECONDS, 2 * self.usual), 5 * LATE_SECONDS) if has_begun else LATE_STARTING_SECONDS

    def warning(self, now: float) -> str | None:
        """When a pause first grows long, and again each time that it doubles."""
        if (stalled := now - self.moved) < max(self.patience, 2 * self.warned):
            return None
        self.warned = stalled
        return self.describe(now)

    def describe(self, now: float) -> str:
        opening = f"No progress for {now - self.moved:.0f} s."
        if not self.heard:
            return f"{opening} The workers have their nodes, and have not started yet."
        beats = [beat for _, (_, beat) in sorted(self.heard.items())]
        if silent := [beat for beat in beats if now - self.heard[beat.rank][0] > SILENT_SECONDS]:
            return f"{opening} " + _named([f"Rank {x.rank} on {x.host} is late: it does not answer." for x in silent])
        last = min((beat.step, beat.stage) for beat in beats)
        late = [beat for beat in beats if (beat.step, beat.stage) == last]
        doing = f"{last[1].name.lower().replace('_', ' ')} at step {last[0]}"
        if len(late) == len(beats) > 1:
            return f"{opening} Every rank is {doing}; rank 0 is in {late[0].frame}."
        return f"{opening} " + _named(
            [f"Rank {x.rank} on {x.host} is late: it is {doing}, in {x.frame}." for x in late]
        )


def _named(sentences: list[str]) -> str:
    more = len(sentences) - RANKS_NAMED
    return " ".join(sentences[:RANKS_NAMED]) + (f" So are {more} more." if more > 0 else "")
