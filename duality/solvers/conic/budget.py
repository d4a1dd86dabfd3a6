"""The time limit of exact arithmetic."""

import time

from formulations._runtime.thread_pool import report_progress

PROGRESS_INTERVAL = 1.0  # seconds


class BudgetExceeded(Exception):
    """The time for a proof has run out."""


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds, self.start = seconds, time.monotonic()
        self.next_report = self.start + PROGRESS_INTERVAL

    @property
    def remaining(self) -> float:
        return max(self.start + self.seconds - time.monotonic(), 0.0)

    def create_error(self, activity: str) -> BudgetExceeded:
        return BudgetExceeded(f"the budget of {self.seconds:g} s ran out while {activity}")

    def require_time(self, seconds: float, activity: str) -> None:
        """Call before a step of about `seconds` that does not call `check_time`."""
        if seconds > self.remaining:
            raise BudgetExceeded(f"the budget of {self.seconds:g} s is too short for {activity}")

    def check_time(self, activity: str) -> None:
        if (now := time.monotonic()) > self.start + self.seconds:
            raise self.create_error(activity)
        if now > self.next_report:
            self.next_report = now + PROGRESS_INTERVAL
            report_progress("Proving: %s (%.0f of %g s)", activity, now - self.start, self.seconds)
