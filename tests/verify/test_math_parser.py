"""The private names of latex2sympy2_extended that the parser rests on."""

import inspect

import sympy
from latex2sympy2_extended import latex2sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy

from rlvr.stages.verify.math.parsing import parse


def test_the_overridden_method_is_still_there_and_called():
    assert list(inspect.signature(_Latex2Sympy.convert_postfix_list).parameters)[1:] == ["arr", "i"]
    assert parse("2(3)") == 6


def test_the_public_option_still_cannot_replace_the_override():
    config = ConversionConfig(interpret_as_mixed_fractions=False)
    assert latex2sympy("2(3)", conversion_config=config) == 5


def test_percentages_parse_with_the_installed_antlr():
    assert parse("50% + 1") == sympy.Rational(3, 2)
