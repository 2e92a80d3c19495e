"""Labels, levels and column names as JSON, with their types kept."""

import datetime
import decimal
import zoneinfo
from typing import Any

import numpy as np


def encoded(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
        value = value.item()
    if type(value) is float and not np.isfinite(value):  # JSON has no such numbers
        return {"float": str(value)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple):
        return {"tuple": [encoded(each) for each in value]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, decimal.Decimal):
        return {"decimal": str(value)}
    if zone := getattr(getattr(value, "tzinfo", None), "key", None):
        return {"zoned": [encoded(value.astimezone(datetime.UTC)), zone]}
    if isinstance(value, datetime.date) and not getattr(value, "nanosecond", 0):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if type(value).__name__ == "Interval":
        return {"interval": [encoded(value.left), encoded(value.right), value.closed]}
    raise TypeError(
        f"a label, level or column name of type {type(value).__name__}, such as {value!r}, cannot "
        "be saved; convert them to text and fit again, or use pickle"
    )


def decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tuple":
        return tuple(map(decoded, content))
    if kind == "zoned":
        return decoded(content[0]).astimezone(zoneinfo.ZoneInfo(content[1]))
    if kind == "interval":
        import pandas as pd  # only its own intervals need it

        left, right, closed = map(decoded, content)
        if isinstance(left, datetime.datetime):  # the ends have to share a zone, if they have one
            left, right = pd.Timestamp(left), pd.Timestamp(right)
            right = right.tz_convert(left.tz) if left.tz else right
        return pd.Interval(left, right, closed)
    readers: Any = {
        "float": float,
        "bytes": bytes.fromhex,
        "decimal": decimal.Decimal,
        "date": datetime.date.fromisoformat,
        "datetime": datetime.datetime.fromisoformat,
    }
    return readers[kind](content)
