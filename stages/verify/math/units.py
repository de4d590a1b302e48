r"""What follows a value: `\text{ cm}^2`, `%`, `^\circ`, "th", "apples", a number base.

A bare letter is never a unit: `2m` is a product. Units are only respelled, never converted,
and from a short table, as most words after a number name the things counted: to Pint, "pins" are
picoinches and "pm" is a picometre, and SymPy lacks "lb", "min" and "kilowatt".
"""

import re
from collections import Counter
from typing import NamedTuple

PERCENT, DEGREES = "%", "°"
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SYNONYMS = (
    "mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, "
    "in inch inche, ft foot feet, yd yard, mi mile, "
    "mg milligram, g gram, kg kilogram, lb pound, oz ounce, "
    "ml milliliter millilitre, l liter litre, "
    "s sec second, min minute, h hr hour, day, week, month, year, am, pm, "
    "cent, dollar, rad radian"
)
_SYMBOL_OF = {word: group.split()[0] for group in _SYNONYMS.split(",") for word in group.split()}
_RATES = {"mph": "mi/h", "kph": "km/h", "kmph": "km/h"}
_PREFIXES = {"": "", "milli": "m", "kilo": "k", "mega": "M", "giga": "G"}
_DERIVED = {"newton": "N", "joule": "J", "watt": "W", "volt": "V", "pascal": "Pa", "hertz": "Hz"}
_DERIVED |= {"ampere": "A", "kelvin": "K", "electronvolt": "eV", "mole": "mol"}
_SYMBOL_OF |= {
    prefix + name: letter + symbol
    for prefix, letter in _PREFIXES.items()
    for name, symbol in _DERIVED.items()
}
_SYMBOL = re.compile(rf"[nmkMG]?(?:{'|'.join(_DERIVED.values())})|[nm]s|nm")
"""Read in their case: mW is not MW."""
_POWER_BEFORE = {"square": 2, "sq": 2, "cubic": 3, "cu": 3, "per": -1, "/": -1, "a": -1, "an": -1}
_NOT_A_UNIT = re.compile(
    r"\b(?:or|and|not|no|than|least|most|less|plus|minus|times \w+|over|under|cubed"
    r"|half|halves|thirds?|fourths|quarter|tenths|hundredths|factorial|maybe|if|unless|is|pi"
    r"|trillion|negative|below|above|[xyz]+|abcd?)\b|^\W*squared"
)
_SHORT_UNITS = "|".join(unit for unit in _SYMBOL_OF if len(unit) == 2)
_UNIT = re.compile(
    rf"""(?<=[^\s+\-*/=^_(,{{])(?:
        \ ?(?P<percent>%)
      | \ ?(?P<degrees>\^\\circ)(?:\ ?(?:\\text\{{\ ?[CF]\}}|[CF]))?
      | (?<=\d)_\{{?(?P<base>\d+)\}}?
      | (?<=\d)(?:\^\{{?)?(?:\\text\{{)?(?:st|nd|rd|th)\b\}}{{0,2}}(?:\ [a-zA-Z]+)?
      | (?P<words>(?:(?:\ ?(?:/|\\cdot))?
            \ ?\\text\{{[a-zA-Z ./()-]+(?:\^\d)?\}}(?:\^\{{?-?\d\}}?)?)+
          | (?<=[\d}}])(?:\ (?:[a-zA-Z][a-z]{{2,}}|[ap]\.m)|\ ?(?:{_SHORT_UNITS}))(?:\^\d)?
            (?:[ /][a-zA-Z]+)*)
    )$""",
    re.VERBOSE,
)


class Quantity(NamedTuple):
    value: str
    unit: str = ""
    """Empty if there is none, or it only names the things counted."""
    scale: int = 1


def split_unit(text: str) -> Quantity:
    match = _UNIT.search(text)
    if not match or (match["degrees"] and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", text)):
        return Quantity(text)
    value = text[: match.start()].strip()
    if match["percent"] or match["degrees"]:
        return Quantity(value, PERCENT if match["percent"] else DEGREES)
    if match["base"]:
        return Quantity(value, f"base {match['base']}")
    spelled = re.sub(r"\\[a-z]+|\.", "", match["words"] or "")
    if _NOT_A_UNIT.search(spelled.lower()):
        return Quantity(text)
    first = re.search("[a-z]+", spelled.lower())
    scale = _SCALES.get(first[0].removesuffix("s"), 1) if first else 1
    return Quantity(value, _normal_unit(spelled), scale)


def _normal_unit(spelled: str) -> str:
    """One spelling, `m^1 s^-2`, for `m/s^2`, `m s^{-2}` and "meters per second squared"."""
    spelled = re.sub("[a-z]+", lambda word: _RATES.get(word[0], word[0]), spelled)
    spelled = re.sub(r"\bin (?!per\b|squared\b)(?=[a-z])", "of ", spelled)  # As in "in total".
    powers: Counter[str] = Counter()
    power = 1
    for word, exponent in re.findall(r"([a-zA-Z]+|/)(?:\W*?(\^\{?-?\d|squared))?", spelled):
        if unit := _unit(word):
            powers[unit] += power * int(exponent.replace("squared", "2").lstrip("^{") or 1)
            power = 1
        elif word.lower() in _POWER_BEFORE:
            power *= _POWER_BEFORE[word.lower()]
        elif powers:
            break  # The rest says what was measured.
        else:
            power = 1
    return " ".join(f"{unit}^{power}" for unit, power in sorted(powers.items()))


def _unit(word: str) -> str | None:
    if _SYMBOL.fullmatch(word):
        return word
    return _SYMBOL_OF.get(word.lower().removesuffix("s") or "s")
