"""Telling the time that the collector lived through from the time that it missed.

Times are the wall clock's, since they are stored and shown. That clock can be set, and it runs on while
the collector is stopped, suspended or stuck on its disk. Agents were not heard meanwhile, so such time
must count towards no deadline. The monotonic clock would not do: it runs on under SIGSTOP.
"""

# The collector looks four times a second.
_LONGEST_STEP_SECONDS = 2.0


class Clock:
    def __init__(self, now: float) -> None:
        self._read = now

    def missed(self, now: float) -> float:
        """By how much deadlines must move for a clock that reads `now`. Negative if it went back."""
        step, self._read = now - self._read, now
        return step - min(max(step, 0), _LONGEST_STEP_SECONDS)
