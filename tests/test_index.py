"""Index expressions print as text that means what was written."""

import operator
import random

import pytest

from tnncc.ir.index import maximum, minimum, variable

VALUES = {"i": 7, "j": 12, "k": 30}


def grown(rng, depth):
    """An expression and its value, which is never negative."""
    if not depth:
        name = rng.choice([*VALUES, 0, 1, 6])
        return (variable(name), VALUES[name]) if name in VALUES else (name, name)
    (a, x), (b, y), n = grown(rng, depth - 1), grown(rng, rng.randrange(depth)), rng.choice([1, 2, 3, 6])
    with_number = [(op(a, n), op(x, n)) for op in (operator.floordiv, operator.mod, operator.mul)]
    difference = (a - b, x - y) if x >= y else (b - a, y - x)
    extremes = [(minimum(a, b), min(x, y)), (maximum(a, b), max(x, y))]
    return rng.choice([*with_number, difference, (a + b, x + y), (a * b, x * y), *extremes])


def test_the_text_has_the_value():
    for seed in range(2000):
        index, value = grown(random.Random(seed), 4)
        assert eval(str(index), dict(VALUES)) == value, (seed, index)


i, j = variable("i"), variable("j")


@pytest.mark.parametrize(
    ("index", "text"),
    [(i * 4 + j - 3, "i * 4 + j - 3"), ((i * 8 + 4) // 4, "i * 2 + 1"), ((i + j) // 2 % 3, "(i + j) // 2 % 3")],
)
def test_the_text_is_plain(index, text):
    assert str(index) == text


def test_what_is_constant_folds_to_a_number():
    assert [i - i, i * 0, (i * 6 + 5) % 3, minimum(i + 2, i) - i] == [0, 0, 2, 0]
    assert i + j == j + i
