"""Numbers and numbered names in other scripts, under every supported pandas."""

import pandas as pd
import pytest

from bottomline.data.schema import Schema


def parsed(*cells):
    return Schema.infer(pd.DataFrame({"a": cells}))[1]["a"].tolist()


@pytest.mark.parametrize("zero", [0xFF10, 0x660, 0x966], ids=["full-width", "Arabic", "Devanagari"])
def test_the_digits_of_any_script_are_digits(zero):
    digits = {ord("0") + digit: zero + digit for digit in range(10)}

    def respelled(*cells):
        return [cell.translate(digits) for cell in cells]

    assert parsed(*respelled("12", "7", "-3.5"), "40") == [12, 7, -3.5, 40]
    assert parsed(*respelled("$1,200.50", "($7)")) == [1200.5, -7]
    assert all(isinstance(code, str) for code in parsed(*respelled("01234", "09999")))


def test_full_width_signs_are_read_too():
    assert parsed("\uff0d\uff11\uff0e\uff15", "\uffe5\uff17") == [-1.5, 7]


@pytest.mark.parametrize("word", ["Shop", "Büro", "Цех", "店舗", "घरों"])
def test_a_numbered_name_is_a_category_in_any_script(word):
    names = [f"{word} {number}" for number in range(30)]
    assert parsed(*names) == names
