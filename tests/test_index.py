"""Index expressions print as text that means what was written."""

import operator
import random
import re

import pytest

from tnncc.errors import SymbolicSizeError
from tnncc.ir.index import Size, ceil_div, ceiling, least, maximum, minimum, most, variable
from tnncc.ir.sizes import found_size, with_sizes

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


SIZES = [Size("a", 1, 9, 4), Size("b", 3, 40, 8)]
COUNT = found_size("c", SIZES[0].index + SIZES[1].index)


def grown_size(rng, depth):
    """An expression, and a function of the three sizes that computes it with plain numbers."""
    if not depth:
        pick = rng.randrange(5)
        return ([*SIZES, COUNT][pick].index, lambda *values: values[pick]) if pick < 3 else (pick, lambda *_: pick)
    (a, f), (b, g), n = grown_size(rng, depth - 1), grown_size(rng, rng.randrange(depth)), rng.choice([-2, 2, 3, 8])
    by_number = [(op, op, n, lambda *_: n) for op in (operator.floordiv, operator.mod, operator.mul)]
    together = [(op, op, b, g) for op in (operator.add, operator.sub, operator.mul)]
    ours, plain, right, h = rng.choice([*by_number, *together, (minimum, min, b, g), (maximum, max, b, g)])
    return ours(a, right), lambda *values: plain(f(*values), h(*values))


def as_c_divides(text):
    return re.sub(r"\b(\d+)\b", r"Truncating(\1)", text)


class Truncating(int):
    def __rfloordiv__(self, dividend):
        assert dividend >= 0
        return int(dividend) // int(self)


def test_sizes_keep_their_values_within_their_bounds_and_divide_nothing_negative():
    for seed in range(600):
        rng = random.Random(seed)
        index, plain = grown_size(rng, 3)
        for _ in range(6):
            a, b = (rng.choice([x.least, x.most, rng.randint(x.least, x.most)]) for x in SIZES)
            c = rng.choice([0, a + b, rng.randint(0, a + b)])
            value = eval(as_c_divides(str(index)), {"a": a, "b": b, "c": c, "Truncating": Truncating})
            assert least(index) <= value == plain(a, b, c) <= most(index), (seed, index)
            assert value <= with_sizes(ceiling(index), dict(zip(SIZES, (a, b)))), (seed, index)


def test_equal_sizes_come_out_alike():
    a, b = (size.index for size in SIZES)
    assert ceil_div(ceil_div(b, 2), 2) == (b - 1) // 4 + 1
    assert (a + 2) * (b + 2) * 6 // (b + 2) == 6 * a + 12
    assert minimum(COUNT.index, a + b) == COUNT.index


def test_what_needs_a_free_size_to_be_a_number_is_refused():
    for use in (range, float, lambda size: size / 2, lambda size: bool(size > 4)):
        with pytest.raises(SymbolicSizeError):
            use(SIZES[0].index)
