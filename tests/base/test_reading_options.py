import pytest

from popfield import DataError
from popfield.base.extras import require
from popfield.base.reading import READING


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("values", "Hip Angle, knee", ["Hip Angle", "knee"]),
        ("missing", "0,0", ["0,0"]),
        ("origin", "-1.5", -1.5),
        ("origin", "2024-01-01", "2024-01-01"),
        ("header", "3", 3),
        ("step", "2.5", 2.5),
    ],
)
def test_words_of_a_command_line_become_values(name, text, value):
    assert READING[name].parse(text) == value


def test_a_wrong_choice_lists_the_right_ones():
    with pytest.raises(ValueError, match="long, columns, rows"):
        READING["layout"].parse("wide")


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(DataError, match=r'Reading X needs the package not_installed.*pip install "\.\[x\]"'):
        require("not_installed", "x", "Reading X")
