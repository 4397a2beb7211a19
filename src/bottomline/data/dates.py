"""Dates as people write them."""

from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.frames import TEXT, Floats, name_rows
from bottomline.data.zones import REAL_YEARS, Offsets, on_clock
from bottomline.errors import InputError

First = Literal["day", "month", "year"]

MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*"
ISO = r"(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?|(?:19|20)\d\d-(?:0[1-9]|1[0-2]))"
DAY = "|".join(
    [
        r"\d{4}[-/.]\d\d?[-/.]\d\d?",
        r"\d\d?[-/.]\d\d?[-/.]\d{4}",
        r"\d\d?[-/]\d\d?[-/]\d\d",
        r"\d\d\.\d\d\.\d\d",  # 1.2.10 is more likely a version.
        rf"\d\d?\.?[-/ ]?{MONTH}[-/ ,.]*(?:\d{{4}}|\d\d)",
        rf"{MONTH}[-/ .]+\d\d?[-/ ,]+\d{{4}}",
    ]
)
COMPACT = r"(?:(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d|99991231)"
# Among dates, databases write these for "none" or "unknown".
# pandas 2.2 anchors only the outer branches of a pattern, so those for `fullmatch` are grouped.
NO_DAY = r"(?:-|(?:0+|-1|9{8})(?:\.0)?)"
CLOCK = r"\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?"
EITHER_WAY = ["%Y-%m-%d", "%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y"]
FORMATS = {"day": ["%d-%m-%Y", "%d-%m-%y"], "month": ["%m-%d-%Y", "%m-%d-%y"]}
FORMATS["year"] = ["%y-%m-%d"]
CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p"]
# What databases and spreadsheets add: a weekday, other separators, and parts of a second.
RESPELLINGS = {
    r"^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ": "",
    r"^(\d{4})/(\d\d)/(\d\d)": r"\1-\2-\3",
    rf"^({MONTH})[-/ .]+(\d{{4}}|\d\d)$": r"1 \1 \2",
    r"^(0[1-9]|1[0-2])/(\d{4})$": r"\2-\1",
    r"([a-zA-Z]\d{2,4}):(\d\d:\d\d:)": r"\1 \2",
    r" (\d\d)\.(\d\d)\.(\d\d)": r" \1:\2:\3",
    r"(:\d\d)\.\d+": r"\1",
}
NOTHING_TO_RESPELL = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?"
FAR_YEAR = r"(?:^|\D)(?:0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d(?:\D|$)"
NEARLY_ALL = 0.8
# Spreadsheets count days from here. Among dates, those of the years 1990 to 2050 are read.
SERIAL_ORIGIN, SERIALS = "1899-12-30", (32_874, 55_153)
# MANY_DAYS different values show that a part of a date is the day, and not the year.
MANY_DAYS = 8
# Of the first MAX_DAYS different numbers among dates, ODD_VALUES may be placeholders or mistyped.
MAX_DAYS, ODD_VALUES = 1_000, 3
SECONDS_PER_DAY = 86_400
EPOCH, SECOND = np.datetime64(0, "us"), np.timedelta64(1, "s")
# This share of the times at either end may be strays, if they are further from the rest than both
# STRAY_SPANS times the span of the rest, and STRAY_DAYS.
STRAY_SHARE, STRAY_SPANS, STRAY_DAYS = 0.005, 2, 180
# The calendar repeats itself after 400 years.
FOUR_CENTURIES = np.timedelta64(146_097, "D")


def look_like_dates(spellings: pd.Series) -> bool:
    """Say whether nearly all of these have the shape of a date."""
    bare, _ = Offsets.split_text(_plain(spellings))
    shaped = bare.str.fullmatch(f"(?:{ISO}|(?:{DAY})(?:[T, ]+{CLOCK})?)")
    return bool(len(spellings) and shaped.mean() >= NEARLY_ALL)


def readings(spellings: pd.Series, first: First, zone: str | None = None) -> pd.Series:
    """Return each spelling's moment if that part comes first, or NaT where it is none."""
    bare, offsets = Offsets.split_text(_plain(spellings))
    local = _in_any_year(bare, first)
    return offsets.converted(local, zone) if offsets and zone else local


def zone_of_text(spellings: pd.Series) -> str | None:
    """Return the zone of written dates, if they state their offsets."""
    bare, offsets = Offsets.split_text(_plain(spellings))
    return offsets.zone(_in_any_year(bare, "day")) if offsets else None


def _in_any_year(spellings: pd.Series, first: First) -> pd.Series:
    moments = _readings(spellings, first)
    if not moments.hasnans:
        return moments
    # pandas 2 reads only the years 1678 to 2261, so others are moved into that range and back.
    far = spellings[moments.isna() & spellings.str.contains(FAR_YEAR, na=False)]
    parts = far.str.extract(r"^(|.*?\D)(\d{4})(|\D.*)$").dropna()
    years = parts[1].astype(int)
    if (years := years[(years > 0) & ~years.between(1678, 2261)]).empty:
        return moments
    cycles = (years - 1800) // 400
    moved = (parts[0] + (years - 400 * cycles).astype(TEXT) + parts[2]).dropna().astype(TEXT)
    return moments.fillna(_readings(moved, first) + cycles.to_numpy() * FOUR_CENTURIES)


def _readings(spellings: pd.Series, first: First) -> pd.Series:
    is_iso = spellings.str.fullmatch(ISO, na=False)
    zoned = pd.to_datetime(spellings.where(is_iso), format="ISO8601", errors="coerce", utc=True)
    moments = zoned.dt.tz_localize(None).dt.as_unit("us")
    if not moments.hasnans:
        return moments
    if (
        (serials := _serials(spellings.mask(spellings.str.contains("[:/]", na=False))))
        .notna()
        .any()
    ):
        elapsed = pd.to_timedelta((serials * SECONDS_PER_DAY).round(), unit="s").dt.as_unit("us")
        moments = moments.fillna(pd.Timestamp(SERIAL_ORIGIN).as_unit("us") + elapsed)
    if (is_compact := moments.isna() & spellings.str.fullmatch(COMPACT, na=False)).any():
        moments = moments.fillna(_parsed(spellings.where(is_compact), ["%Y%m%d"]))
    pattern = f"^({DAY})(?:[T, ]+({CLOCK}))?$"
    rest = spellings[moments.isna() & spellings.str.fullmatch(pattern, na=False)]
    if rest.empty:
        return moments
    # Many moments share a day or a time of day, so each of those is read once.
    (day, days), (clock, clocks) = (
        rest.str.replace(pattern, part, regex=True).factorize() for part in (r"\1", r"\2")
    )
    days = pd.Series(days).str.replace(r"([A-Za-z]{3})[A-Za-z]*", r"-\1-", regex=True)
    days = days.str.replace(r"[-/., ]+", "-", regex=True).str.strip("-")
    times = _parsed(pd.Series(clocks).replace("", "0:00").str.replace(" ", ""), CLOCKS)
    midnights = _parsed(days, FORMATS[first] + EITHER_WAY).to_numpy()
    found = midnights[day] + (times - times.dt.normalize()).to_numpy()[clock]
    return moments.fillna(pd.Series(found, rest.index))


def are_serials(values: pd.Series) -> bool:
    """Say whether numbers, or text, may all be a spreadsheet's serial numbers of days."""
    filled = values.dropna()
    return bool(len(filled) and _serials(filled).notna().all())


def are_compact(values: pd.Series) -> bool:
    """Say whether nearly all numbers spell a day as 20240130 does, and too many do for chance."""
    found = pd.Series(values.unique()[:MAX_DAYS]).astype(object)
    found = pd.to_numeric(found, errors="coerce").astype("float64")
    if (days := found[found.between(1900_01_01, 2099_12_31)]).size < MANY_DAYS:
        return False
    real = _parsed(days[days % 1 == 0].astype(np.int64).astype(TEXT), ["%Y%m%d"]).count()
    return bool(real >= max(MANY_DAYS, found.count() - ODD_VALUES))


def are_months(values: pd.Series) -> bool:
    """Say whether numbers all spell a month as 202401 does."""
    years, months = divmod(values.dropna().astype("float64"), 100)
    is_valid = years.between(1900, 2100) & months.isin(range(1, 13))
    return bool(is_valid.all())


def plausible_orders(
    spellings: pd.Series, by_order: dict[str, pd.Series], known: str | None
) -> list[str]:
    """Narrow down the orders that all fit dates such as 24-01-14, one of which is year first."""
    others = [order for order in by_order if order != "year"]
    year, other = by_order["year"], by_order[others[0]]
    if known or year.equals(other) or spellings.str.match(r"\d\d\.").all():
        return ["year"] if known == "year" else others
    spans = {order: moments.max() - moments.min() for order, moments in by_order.items()}
    if year.dt.day.nunique() >= MANY_DAYS and all(2 * spans["year"] < spans[o] for o in others):
        return ["year"]
    is_usual = year.dt.year.nunique() >= MANY_DAYS or spellings.str.contains("/").all()
    return others if is_usual else [*by_order]


def _serials(values: pd.Series) -> pd.Series:
    days = pd.to_numeric(values.astype(object), errors="coerce").astype("float64")
    return days.where(days.between(*SERIALS))


def _plain(spellings: pd.Series) -> pd.Series:
    if spellings.str.fullmatch(NOTHING_TO_RESPELL, na=True).all():
        return spellings
    for pattern, plain in RESPELLINGS.items():
        spellings = spellings.str.replace(pattern, plain, regex=True)
    return spellings


def _parsed(spellings: pd.Series, formats: list[str]) -> pd.Series:
    """Read each spelling in the first format that fits it."""
    moments = pd.Series(pd.NaT, spellings.index, dtype="datetime64[us]")
    for one in formats:
        if (left := spellings[moments.isna()]).empty:
            break
        moments = moments.fillna(pd.to_datetime(left, format=one, errors="coerce").dt.as_unit("us"))
    return moments


def as_moments(time: pd.Series) -> pd.Series:
    """Return a column of dates, or of text that can be read as dates in only one way."""
    if time.dtype.kind == "M":
        return on_clock(time, None)
    spellings = time.astype(TEXT).str.strip().reset_index(drop=True)
    zone = zone_of_text(spellings)
    tried = [readings(spellings, first, zone) for first in ("day", "month", "year")]
    moments, *others = [one for one in tried if one.count() == max(map(pd.Series.count, tried))]
    differs = moments.isna() | np.any([moments != one for one in others], axis=0)
    if (unclear := (differs & spellings.notna()).to_numpy()).any():
        raise InputError(
            f"Column {time.name!r} holds {time[unclear].iloc[0]!r} in "
            f"{name_rows(time.index, unclear)}. Give times as numbers or as dates: 2025-04-03."
        )
    return moments


def in_utc(moments: pd.Series) -> pd.Series:
    """Return dates of any type as ``datetime64[us]`` in UTC, for any year from 1 to 9999."""
    return on_clock(moments, "UTC")


def seconds_of(moments: pd.Series) -> Floats:
    """Return the seconds since 1970 on the dates' own clock, with NaN for NaT."""
    return epoch_seconds(on_clock(moments, None).to_numpy())


def epoch_seconds(moments: NDArray[np.datetime64]) -> Floats:
    """Return the seconds since 1970 of dates that have no zone."""
    return (moments - EPOCH) / SECOND


def without_placeholders(moments: pd.Series) -> pd.Series:
    """Make missing values of dates such as 9999-12-31, which databases write for "unknown"."""
    return moments.where(moments.dt.year.between(*REAL_YEARS))


def without_strays(seconds: Floats) -> Floats:
    """Make missing values of the few times that lie far from all others, as mistyped years do."""
    if np.isnan(seconds).all():
        return seconds
    early, late = np.nanquantile(seconds, [STRAY_SHARE, 1 - STRAY_SHARE], method="nearest")
    reach = max(STRAY_SPANS * (late - early), STRAY_DAYS * SECONDS_PER_DAY)
    return np.where((seconds < early - reach) | (seconds > late + reach), np.nan, seconds)
