"""Validation of half-lives, conversion of timestamps to numbers, and exponential decay."""

import datetime
import re

import numpy as np

from recfast.data.timestamps import infer_unix_unit
from recfast.errors import Argument, InputError, Parameter
from recfast.runtime.validation import Array, check_number

type HalfLife = float | str | datetime.timedelta | np.timedelta64 | None
"""A duration such as "14d", or a number in the unit of numeric times."""

SECONDS_PER_UNIT = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
SECONDS_PER_UNIT |= {"d": 86_400, "day": 86_400, "w": 604_800, "week": 604_800, "y": 31_557_600, "year": 31_557_600}
# Lower bounds of the decay, so that an old event keeps a positive weight and no product underflows.
MIN_DECAY = 2.0**-80  # for a user's float32 weights
MIN_POPULARITY_DECAY = 2.0**-1000


def check_half_life(half_life: HalfLife) -> float | datetime.timedelta | None:
    """Validate `half_life`, and return it as a positive number, a `timedelta` or None."""
    if half_life is None:
        return None
    try:
        if isinstance(half_life, str):
            match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]+)\s*", half_life.lower())
            unit = match and (SECONDS_PER_UNIT.get(match[2]) or SECONDS_PER_UNIT.get(match[2].removesuffix("s")))
            if not match or not unit:
                raise InputError(
                    t"{Parameter('half_life')} must be a number or a duration such as '36h' or '14d', "
                    t"not {half_life!r}",
                    value=half_life,
                )
            half_life = datetime.timedelta(seconds=float(match[1]) * unit)
        elif isinstance(half_life, np.timedelta64):
            half_life = datetime.timedelta(seconds=check_number("half_life", half_life / np.timedelta64(1, "s")))
    except (OverflowError, TypeError) as error:
        raise InputError(t"{Parameter('half_life')} is not a valid duration: {error}", value=half_life) from None
    if isinstance(half_life, datetime.timedelta):
        return datetime.timedelta(seconds=check_number("half_life", half_life.total_seconds(), above=0))
    return check_number("half_life", half_life, above=0)


def to_numeric_times(times: Array) -> Array:
    """Return `times` as float64: numbers unchanged, and dates as seconds since the Unix epoch."""
    if times.dtype.kind == "M":
        return times.astype("datetime64[us]").view(np.int64) / 1e6
    return times.astype(np.float64)


def to_numeric_half_life(half_life: float | datetime.timedelta, has_dates: bool, typical_time: float) -> float:
    """Return `half_life` in the unit of `to_numeric_times`. Without dates, infer that from `typical_time`."""
    if not isinstance(half_life, datetime.timedelta):
        if has_dates:
            raise InputError(
                t"{Argument('half_life', half_life)} has no unit, and the times are dates",
                value=half_life,
                hint=t"pass {Argument('half_life', f'{half_life:g}d')} for days",
            )
        return half_life
    if has_dates:
        return half_life.total_seconds()
    if ticks_per_second := infer_unix_unit(typical_time):
        return half_life.total_seconds() * ticks_per_second
    raise InputError(
        t"{Parameter('half_life')} is a duration, but times such as {typical_time:g} have no known unit",
        value=half_life,
        hint="pass a number in the unit of the times",
    )


def compute_decay(ages: Array, half_life: float, floor: float = MIN_DECAY) -> Array:
    """Return 2 ^ -(`ages` / `half_life`), clipped to the range from `floor` to 1."""
    with np.errstate(over="ignore", under="ignore"):
        decays: Array = np.exp2(-ages / half_life).clip(floor, 1)
    return decays


def build_missing_times_error(problem: str) -> InputError:
    """Return the error for a half-life on events without timestamps. `problem` says which events."""
    hint = t"name the time column with {Argument('time')}"
    return InputError(t"{Argument('half_life')} needs times, and {problem}", hint=hint)
