"""LaTeX to SymPy, by math-verify's parser with its guesses turned off. Imported only in workers.

The parser's private names are used here alone; tests/verify/test_math_parser.py holds them.
"""

import re
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.antlr_parser import PSParser
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy

from rlvr.stages.verify.math.numbers import read_number

# DVC pins antlr 4.9, whose generated parser lacks this rule; percentages then fail to parse.
if not hasattr(PSParser.AtomContext, "FUNC_GAMMA"):
    PSParser.AtomContext.FUNC_GAMMA = lambda self: None

_GREEK = (
    r"(?:var)?(?:alpha|beta|gamma|[dD]elta|epsilon|zeta|eta|[tT]heta|kappa|[lL]ambda|mu|nu|xi|rho"
    r"|[sS]igma|tau|[pP]hi|chi|[pP]si|[oO]mega)|hbar|ell"
)
_TOKEN = re.compile(
    rf"""(?P<symbol>
            (?:\\(?:dot|ddot|hat|vec|bar|tilde)\ ?\{{\\?[a-zA-Z]+\}}
              | \\(?:{_GREEK})(?![a-zA-Z])|[a-zA-Z])
            (?:_(?:\w|\\text\{{[^{{}}]*\}}|\\[a-zA-Z]+|\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}))?'*
            (?:(?<![fg])\((?:\d+|[a-z])\))?
         )(?P<call>(?=\ ?\())?
      | \d[eE][-+]?\d | \\(?:operatorname|mathbb|begin|end)\{{\w+\}} | \\[a-zA-Z]+(?:_\w)?""",
    re.VERBOSE,
)
_MIXED = re.compile(r"(?<![\d.^_])(\d+) ?(\\frac\{(\d+)\}\{(\d+)\})")
_DEGREES = re.compile(r"(\d+(?:\.\d+)?)\^\\circ")
_FUNCTIONS = ("f", "g")


class _Parser(_Latex2Sympy):  # type: ignore[misc]
    def convert_postfix_list(self, arr: list[Any], i: int = 0) -> Any:
        """Side by side means times. The stock parser sees a mixed number in `2(3)`, and gives 5.

        It ignores its own option for this, `interpret_as_mixed_fractions`.
        """
        factors = [self.convert_postfix(factor) for factor in arr[i:]]
        if len(factors) == 1:
            return factors[0]
        if all(isinstance(factor, sympy.Expr) and not factor.is_Matrix for factor in factors):
            return sympy.Mul(*factors, evaluate=False)
        return super().convert_postfix_list(arr, i)


@lru_cache(maxsize=4096)
def parse(text: str) -> Any:
    """Decimals are exact, and `i` is the imaginary unit. Raises on what is not mathematics."""
    if number := read_number(text):
        return sympy.Rational(number.value)
    text = _DEGREES.sub(r"{\\frac{\1 \\pi}{180}}", _MIXED.sub(_mixed_number, text))
    parser = _Parser(config=ConversionConfig(lowercase_symbols=False))
    parsed = parser.parse(_TOKEN.sub(_plain_symbol, text))
    exact = {decimal: sympy.Rational(str(decimal)) for decimal in parsed.atoms(sympy.Float)}
    parsed = parsed.xreplace(exact).replace(_is_odd_root_of_negative, _real_root)
    return parsed.doit().xreplace({sympy.Symbol("i"): sympy.I})


def _is_odd_root_of_negative(part: Any) -> bool:
    return bool(part.is_Pow and part.exp.is_Rational and part.exp.q % 2 and part.base.is_negative)


def _real_root(power: Any) -> Any:
    return sympy.S.NegativeOne**power.exp.p * (-power.base) ** power.exp


def _mixed_number(match: re.Match[str]) -> str:
    return f"({match[1]}+{match[2]})" if int(match[3]) < int(match[4]) else match[0]


def _plain_symbol(token: re.Match[str]) -> str:
    r"""Keep a letter a letter.

    The parser takes `E` and `\gamma` for constants, `d` for a differential, `^T` for a transpose,
    and any letter before a bracket for a function. Here `a(x + 1)` is a product, and `I(0)` a name.
    """
    symbol = token["symbol"]
    if symbol is None or (symbol in _FUNCTIONS and token["call"] is not None):
        return token[0]
    if not re.fullmatch("[a-ce-z]", symbol) and not (symbol == "d" and r"\int" in token.string):
        spelling = re.sub(r"\\text|\\var|[\\{} ]", "", symbol)
        symbol = rf"\variable{{s{spelling.encode().hex()}}}"
    return symbol if token["call"] is None else rf"{symbol} \cdot "
