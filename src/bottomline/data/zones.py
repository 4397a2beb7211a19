"""Time zones. A parsed date is the time on its column's own clock, and has no zone.

A column's *zone* is that of its training rows: a name such as ``Europe/Berlin``, an offset such as
``+01:00``, or None. Times from elsewhere are converted to it. An offset does not say when the
clocks change, so a time within an hour of it stays as it is, unless it is stated in UTC.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags, Floats

HOUR, YEAR = 3_600, np.timedelta64(365, "D")
OFFSET = r"[-+]\d\d?(?::?\d\d)?"
# Times in these years can be converted by every supported version of pandas.
REAL_YEARS = (1901, 2198)
# Besides two changes of the clocks a year, this share of one place's times may have odd offsets.
ODD_SHARE = 0.01


class Offsets(NamedTuple):
    """How many seconds some times are ahead of UTC, or NaN, and which are stated in UTC itself."""

    seconds: Floats
    in_utc: Flags

    @classmethod
    def split_text(cls, spellings: pd.Series) -> tuple[pd.Series, Self | None]:
        """Return written times without their offsets, and the offsets if any has one."""
        ending = rf"(?:(:\d\d) ?({OFFSET})|(\d)(Z)| (UTC))$"
        bare = spellings.str.replace(ending, r"\1\3", regex=True)
        if bare.equals(spellings):
            return spellings, None
        endings = spellings.where(bare != spellings).str.replace(
            f"^.*?{ending}", r"\2\4\5", regex=True
        )
        codes, found = endings.factorize()
        seconds = np.array([*map(_seconds, found), np.nan])[codes]
        return bare, cls(seconds, endings.isin(["Z", "UTC"]).to_numpy())

    @classmethod
    def split_dates(cls, moments: pd.Series) -> tuple[pd.Series, Self | None]:
        """Return dates of any type as ``datetime64[us]``, and their offsets if any has one."""
        if isinstance(moments.dtype, pd.DatetimeTZDtype):
            local = moments.dt.tz_localize(None)
            ahead = (local - moments.dt.tz_convert(None)).dt.total_seconds().to_numpy()
            return local.dt.as_unit("us"), cls(ahead, np.full(len(ahead), _name(moments) == "UTC"))
        if isinstance(moments.dtype, pd.PeriodDtype):
            moments = moments.dt.start_time
        if isinstance(moments.dtype, np.dtype) and moments.dtype.kind == "M":
            return moments.dt.as_unit("us"), None
        values = moments.astype(object).where(moments.notna(), None)
        if not any(getattr(one, "tzinfo", None) for one in values):
            with suppress(pd.errors.OutOfBoundsDatetime):
                return pd.to_datetime(values).dt.as_unit("us"), None
        # pandas takes several zones, and pandas 2 takes far years, only one at a time.
        each = [*map(pd.Timestamp, values)]
        bare = np.array([one.tz_localize(None).to_datetime64() for one in each], "datetime64[us]")
        ahead = [one.utcoffset().total_seconds() if one.tzinfo else np.nan for one in each]
        in_utc = [bool(one.tzinfo) and one.tzname() == "UTC" for one in each]
        offsets = cls(np.array(ahead), np.array(in_utc))
        return pd.Series(bare, moments.index), None if np.isnan(ahead).all() else offsets

    def zone(self, local: pd.Series) -> str:
        """Return the zone of these times. If they are from several places, that is UTC."""
        known = ~np.isnan(self.seconds) & local.notna().to_numpy()
        if self.in_utc[known].all():
            return "UTC"
        instants, ahead = self._instants(local).to_numpy()[known], self.seconds[known]
        changes = np.count_nonzero(np.diff(ahead[np.argsort(instants)]))
        if changes > 2 * (1 + np.ptp(instants) / YEAR) + ODD_SHARE * len(ahead):
            return "UTC"
        usual = np.quantile(ahead, 0.5, method="lower")
        standard = int(ahead[np.abs(ahead - usual) <= HOUR].min())
        hours, minutes = divmod(abs(standard) // 60, 60)
        return f"{'-' if standard < 0 else '+'}{hours:02}:{minutes:02}"

    def converted(self, local: pd.Series, zone: str) -> pd.Series:
        """Return these times on a zone's clock."""
        stays, moved = np.isnan(self.seconds), self._instants(local)
        if zone[0] in "+-":
            stays |= (np.abs(self.seconds - _seconds(zone)) <= HOUR) & ~self.in_utc
            moved += np.timedelta64(_seconds(zone), "s")
        elif zone != "UTC":
            real = moved.where(moved.dt.year.between(*REAL_YEARS)).dt.tz_localize(UTC)
            moved = real.dt.tz_convert(zone).dt.tz_localize(None).fillna(moved)
        return local.where(stays, moved)

    def _instants(self, local: pd.Series) -> pd.Series:
        return local - np.nan_to_num(self.seconds).astype("timedelta64[s]")


def zone_of(moments: pd.Series) -> str | None:
    """Return the zone of a column of dates, if they have any."""
    if name := _name(moments):
        return name
    local, offsets = Offsets.split_dates(moments)
    return offsets.zone(local) if offsets else None


def on_clock(moments: pd.Series, zone: str | None) -> pd.Series:
    """Return dates of any type as ``datetime64[us]`` on a zone's clock, or else each on its own."""
    local, offsets = Offsets.split_dates(moments)
    return offsets.converted(local, zone) if offsets and zone else local


def one_on_clock(moment: datetime, zone: str | None, *, in_utc: bool) -> datetime:
    """Return what ``on_clock`` does for a single time, without pandas."""
    local, ahead = moment.replace(tzinfo=None), moment.utcoffset()
    if zone is None or ahead is None:
        return local
    if zone[0] not in "+-":
        return moment.astimezone(UTC if zone == "UTC" else ZoneInfo(zone)).replace(tzinfo=None)
    shift = timedelta(seconds=_seconds(zone)) - ahead
    return local + shift if in_utc or abs(shift.total_seconds()) > HOUR else local


def _name(moments: pd.Series) -> str | None:
    """Return the name of the zone in a column's type, whether pytz or zoneinfo made it."""
    tz: Any = getattr(moments.dtype, "tz", None)
    return "UTC" if str(tz) == "UTC" else getattr(tz, "key", None) or getattr(tz, "zone", None)


def _seconds(offset: str) -> int:
    """Read an offset such as +05:30, -0800, +01 or Z."""
    if offset[0] not in "+-":
        return 0
    digits = offset[1:].replace(":", "")
    hours, minutes = (digits[:-2], digits[-2:]) if len(digits) > 2 else (digits, "0")
    return int(offset[0] + "1") * (HOUR * int(hours) + 60 * int(minutes))
