"""A heartbeat from long loops over a user's code, so that the watchdog can tell slow work from a hang."""

from collections import Counter
from threading import get_ident

PULSES: Counter[int] = Counter()  # by thread


def pulse() -> None:
    PULSES[get_ident()] += 1
