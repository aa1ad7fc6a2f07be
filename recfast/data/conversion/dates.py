"""Date parsing. Cells that differ only in their digits share a template, which is matched once."""

import functools
import re
from typing import NamedTuple

import numpy as np

from recfast.data.table import Text
from recfast.errors import Argument, InputError
from recfast.kernels.digits import find_templates, read_digit_fields
from recfast.runtime.validation import Array

type Grammar = tuple[re.Pattern[str], ...]

NOT_A_TIME = np.iinfo(np.int64).min
FIELDS = ("Y", "y", "m", "d", "j", "H", "I", "M", "S", "f", "zone_hours", "zone_minutes")
MONTH_NAMES = "january february march april may june july august september october november december"
MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for size in (3, 4, None)}
ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3}  # most others are ambiguous
DIRECTIVES = {name: rf"(?P<{name}>\d\d?)" for name in "mdHIMS"} | {
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "j": r"(?P<j>\d{1,3})",
    "f": r"(?P<f>\d{1,6})\d{0,3}",
    "p": r"(?P<p>[ap])\.?m\.?",
    "z": rf"(?P<zone>{'|'.join(ZONE_HOURS)})?(?:(?P<sign>[+-])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>\d\d))?)?",
    "b": rf"(?P<b>{'|'.join(MONTH_NUMBERS)})\.?",
    "a": r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*",
    "%": "%",
}
DIRECTIVES |= {"B": DIRECTIVES["b"], "A": DIRECTIVES["a"], "Z": DIRECTIVES["z"], "e": DIRECTIVES["d"]}
DIRECTIVES |= {"g": DIRECTIVES["f"], "n": DIRECTIVES["f"]}
COMPOSITE_DIRECTIVES = {
    "%F": "%Y-%m-%d",
    "%x": "%Y-%m-%d",
    "%T": "%H:%M:%S",
    "%X": "%H:%M:%S",
    "%c": "%Y-%m-%d %H:%M:%S",
}


class _TemplateConstants(NamedTuple):
    """The values that a template determines, to which `parse_dates` adds the digit fields of each cell."""

    pattern_index: int = -1  # in the grammar; -1 if no pattern matches
    year: int = 0
    month: int = 0
    day: int = 0
    meridiem: int = 0  # 0 for AM, 12 for PM, -1 for 24-hour time
    fraction_scale: int = 0  # microseconds per unit of the fractional seconds
    offset_sign: int = 0
    zone_offset: int = 0  # hours


def _expand_directives(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub("%(.)", lambda match: DIRECTIVES[match[1]], pattern), re.IGNORECASE | re.ASCII)


_TIME_OF_DAY = r"(?:(?:T|,? +)%H(?::?%M(?::?%S(?:[.,]%f)?)?)?(?: ?%p)? *%z)?"
_UNAMBIGUOUS_DATES: tuple[str, ...] = (r"%Y(?P<mark>[-/.])%m(?P=mark)%d", r"(?=\d{8}(?:[T ]|$))%Y%m%d", r"%d\.%m\.%Y")
_UNAMBIGUOUS_DATES += (r"(?:%a,? )?%d[- ]%b[- ]%Y", r"(?:%a,? )?%b %d,? %Y")


@functools.cache
def get_default_grammars() -> tuple[Grammar, Grammar]:
    """Return the auto-detected date formats twice: with ambiguous dates read as day first, and as month first."""
    common = tuple(_expand_directives(date + _TIME_OF_DAY) for date in _UNAMBIGUOUS_DATES)
    day_first = _expand_directives(f"%d[-/]%m[-/]%Y{_TIME_OF_DAY}")
    month_first = _expand_directives(f"%m[-/]%d[-/]%Y{_TIME_OF_DAY}")
    return (*common, day_first), (*common, month_first)


def compile_time_format(time_format: str) -> Grammar:
    """Compile `time_format`, a `strptime` format, into a grammar."""
    expanded = re.sub("%-?(.)", lambda match: COMPOSITE_DIRECTIVES.get(f"%{match[1]}", f"%{match[1]}"), time_format)
    try:
        return (_expand_directives(re.sub(r"(\\ )+", " +", re.escape(expanded))),)
    except KeyError, re.PatternError:
        supported = " ".join(f"%{name}" for name in sorted(DIRECTIVES))
        message = t"{Argument('time_format', time_format)} is not valid"
        raise InputError(message, value=time_format, hint=f"use each of {supported} at most once") from None


def parse_dates(text: Text, grammar: Grammar) -> tuple[Array, bool]:
    """Return UTC microseconds since 1970, or `NOT_A_TIME`; and whether a cell matched the last pattern of `grammar`."""
    templates, codes = find_templates(*text)
    if not templates:
        return np.empty(0, np.int64), False
    spans, constants = map(np.array, zip(*(_match_template(template, grammar) for template in templates), strict=True))
    spans_by_field = dict(zip(FIELDS, spans.swapaxes(0, 1), strict=True))
    fields = dict.fromkeys(FIELDS, 0) | read_digit_fields(*text, codes, spans_by_field)
    cell_constants = constants[0] if len(templates) == 1 else constants.T[:, codes]
    pattern_index, year, month, day, meridiem, fraction_scale, sign, zone_offset = cell_constants
    year = year + fields["Y"] + fields["y"] + 100 * ((year == 1900) & (fields["y"] < 69))
    month, day, hour = month + fields["m"], day + fields["d"] + fields["j"], fields["H"] + fields["I"]
    is_valid = (pattern_index >= 0) & (year >= 1000) & (month >= 1) & (month <= 12)
    is_valid = is_valid & (fields["M"] < 60) & (fields["S"] <= 60)
    months, month_starts = np.where(is_valid, 12 * year + month - 1, 0), _get_month_starts()
    days = month_starts[months] + (day - 1)
    is_valid = is_valid & (day >= 1) & (days < month_starts[months + np.where(fields["j"], 12, 1)])
    is_valid = is_valid & (hour <= np.where(meridiem < 0, 23, 12))
    hour = np.where(meridiem < 0, hour, hour % 12 + meridiem) - zone_offset - sign * fields["zone_hours"]
    seconds = (days * 24 + hour) * 3600 + (fields["M"] - sign * fields["zone_minutes"]) * 60 + fields["S"]
    microseconds = np.where(is_valid, seconds * 1_000_000 + fields["f"] * fraction_scale, NOT_A_TIME)
    return np.broadcast_to(microseconds, len(codes)), bool((constants[:, 0] == len(grammar) - 1).any())


@functools.lru_cache(4096)
def _match_template(template: str, grammar: Grammar) -> tuple[list[tuple[int, int]], _TemplateConstants]:
    """Return the byte span of each of `FIELDS` in `template`, and the constants of the first matching pattern."""
    start, stop = len(template) - len(template.lstrip()), len(template.rstrip())
    for pattern_index, pattern in enumerate(grammar):
        if match := pattern.fullmatch(template, start, stop):
            groups = {name: text.lower() for name, text in match.groupdict().items() if text}
            spans = [match.span(name) if name in groups else (0, 0) for name in FIELDS]
            byte_spans = [(len(template[:low].encode()), len(template[:high].encode())) for low, high in spans]
            default_year = 0 if "Y" in groups else 1970
            return byte_spans, _TemplateConstants(
                pattern_index,
                year=1900 if "y" in groups else default_year,
                month=MONTH_NUMBERS[groups["b"]] if "b" in groups else int("m" not in groups),
                day=int("d" not in groups and "j" not in groups),
                meridiem={"a": 0, "p": 12}.get(groups.get("p", ""), -1),
                fraction_scale=10 ** (6 - len(groups.get("f", ""))),
                offset_sign=-1 if groups.get("sign") == "-" else 1,
                zone_offset=ZONE_HOURS[groups.get("zone", "z")],
            )
    return [(0, 0)] * len(FIELDS), _TemplateConstants()


@functools.cache
def _get_month_starts() -> Array:
    """Return the days from 1970-01-01 to the first day of each month, starting at year 0."""
    return np.arange("0000-01", "10002-01", dtype="M8[M]").astype("M8[D]").view(np.int64)
