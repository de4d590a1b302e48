"""Plain numbers, read and compared exactly."""

import re
from fractions import Fraction
from typing import NamedTuple

FULL_PRECISION = 6
"""An answer with this many significant digits may stand for the value that it rounds."""
ROUNDED_GOLD = 3
"""A gold decimal with this many may stand for an answer that has no finite decimal form."""

GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+"
_DECIMAL = re.compile(
    rf"(?P<whole>{GROUPED}|[1-9]\d{{0,2}}(?: \d{{3}})+|\d*)"
    r"(?:\.(?P<places>\d*)(?:\\(?:overline|bar) ?\{(?P<repeat>\d+)\})?)?"
    r"(?:[eE](?P<e>[-+]?\d{1,3})| ?(?:\\times|\\cdot|\*|x) ?10\^\{? ?(?P<power>[-+]?\d{1,3}) ?\}?)?"
)
_FRACTION = re.compile(
    r"(?:(\d+) ?)?\\frac ?\{([^{}]+)\} ?\{([^{}]+)\}|(?:(\d+) )?([^/ ]+) ?/ ?([^/]+)"
)


class Number(NamedTuple):
    value: Fraction
    step: Fraction | None = None
    """One unit of the last digit, if it is written with a decimal point and so may be rounded."""
    finite: bool = True
    """It has a finite decimal form. If not, `value` may be a close approximation."""

    def scaled(self, factor: Fraction) -> "Number":
        return Number(self.value * factor, self.step and self.step * factor, self.finite)


def read_number(text: str) -> Number | None:
    r"""`-1,080`, `.5`, `4.5e33`, `2 \times 10^{-3}`, `0.\overline{3}`, `3/4`, `1\frac{1}{2}`."""
    text = text.strip()
    sign = -1 if text.startswith("-") else 1
    text = text[1:].lstrip() if text.startswith(("-", "+")) else text
    number = _decimal(text) or _fraction(text)
    return number and number._replace(value=sign * number.value)


def exactly(value: Fraction) -> Number:
    return Number(value, finite=pow(10, value.denominator.bit_length(), value.denominator) == 0)


def same_number(gold: Number, answer: Number, tolerance: float = 0.0) -> bool:
    error = abs(gold.value - answer.value)
    if error <= Fraction(str(tolerance)) * abs(gold.value):
        return True
    if not gold.finite:
        return _rounds(answer, error, FULL_PRECISION, places=4)
    is_padded = gold.step is not None and gold.value / gold.step % 10 == 0  # Such as 18.00.
    return not answer.finite and not is_padded and _rounds(gold, error, ROUNDED_GOLD, places=2)


def _rounds(decimal: Number, error: Fraction, digits: int, places: int) -> bool:
    """Whether it has that many digits and decimal places, and all of them are right."""
    step = decimal.step
    if step is None or step * 10**places > 1 or abs(decimal.value) < step * 10 ** (digits - 1):
        return False
    # A calculator's sixteenth digit is not always right.
    return error <= max(step / 2, abs(decimal.value) / 10**15)


def _decimal(text: str) -> Number | None:
    match = _DECIMAL.fullmatch(text)
    if not match or not (match["whole"] or match["places"] or match["repeat"]):
        return None
    places = match["places"] or ""
    step = Fraction(10) ** (int(match["e"] or match["power"] or 0) - len(places))
    value = int(re.sub("[, ]", "", match["whole"]) + places or 0) * step
    if repeat := match["repeat"]:
        return exactly(value + step * int(repeat) / (10 ** len(repeat) - 1))
    return Number(value, step if places else None)


def _fraction(text: str) -> Number | None:
    match = _FRACTION.fullmatch(text)
    if not match:
        return None
    whole, *terms = match.groups()[:3] if match[2] else match.groups()[3:]
    top, bottom = (_signed_decimal(term.strip()) for term in terms)
    if top is None or not bottom:
        return None
    # Before anything but a proper fraction, a whole number is a factor.
    if whole and not (0 < top < bottom and top.denominator == bottom.denominator == 1):
        return None
    return exactly(int(whole or 0) + top / bottom)


def _signed_decimal(text: str) -> Fraction | None:
    number = _decimal(text.removeprefix("-").lstrip())
    return None if number is None else -number.value if text.startswith("-") else number.value
