"""Text that may not be the categories that it seems to be."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

MANY_NUMBERS = 10  # fewer whole numbers beside a word are usually codes, as in 1, 2, 3 and "more"
AS_CATEGORIES = "declare it as a pandas Categorical or a polars Categorical or Enum"

_SIGN = r"[-+\u2212]?"
_WHOLE = re.compile(rf"{_SIGN}\d+")
_DIGITS = r"\d+[.,]?|\d*[.,]\d+|\d{1,3}(?:[.,'\u2019_ ]\d{2,3})*[.,'\u2019_ ]\d{3}(?:[.,]\d+)?"
_FRACTION = r"(?:\d* )?\d{1,3}[/\u2044]\d{1,3}"
_CURRENCY = r"(?:[a-z]{0,2}\$|[\u00a2-\u00a5\u20a0-\u20bf])"
_NUMBER = re.compile(
    rf"\(?{_SIGN}(?:{_CURRENCY} ?)?{_SIGN}(?:(?:{_DIGITS})(?:e{_SIGN}\d+)?|{_FRACTION})"
    rf"(?: ?(?:%|{_CURRENCY}))?[-)]?"
)


def require_not_numbers(name: str, levels: Iterable[str]) -> None:
    """Refuse a column that was read as text only because of how its numbers were written."""
    whole, others, words = list[str](), list[str](), list[str]()
    for level in levels:
        text = _simplified(level)
        kind = whole if _WHOLE.fullmatch(text) else others if _NUMBER.fullmatch(text) else words
        kind.append(level)
    if others and len(words) <= len(whole) + len(others):
        found = f"numbers written as text, such as {min(others)!r}"
    elif words and len(whole) >= max(MANY_NUMBERS, 2 * len(words)):
        found = "whole numbers written as text"
    else:
        return
    if words:
        found += f", beside {min(words)!r}"
    raise ValueError(
        f"{name} holds {found}. If they are amounts, convert the column to numbers, for example by "
        "giving the file's reader its decimal mark, thousands separator and marks for missing "
        f"values. If they are categories, {AS_CATEGORIES}"
    )


def require_one_spelling(name: str, levels: Iterable[Any]) -> None:
    """Refuse levels that differ only in case, spaces or Unicode form."""
    spellings: dict[str, str] = {}
    for level in sorted(level for level in levels if isinstance(level, str)):
        first = spellings.setdefault(_simplified(level).replace(" ", ""), level)
        if first != level:
            raise ValueError(
                f"{name} has the levels {first!a} and {level!a}, which differ only in case, spaces "
                f"or Unicode form. If they are one level, spell them alike. If not, {AS_CATEGORIES}"
            )


def _simplified(text: str) -> str:
    """Text in lower case and one Unicode form, with single spaces and nothing invisible."""
    if not (text.isascii() and text.isprintable()):
        text = " ".join(unicodedata.normalize("NFKC", text).split())
        text = "".join(each for each in text if unicodedata.category(each) not in ("Cc", "Cf"))
    return " ".join(text.casefold().split())
