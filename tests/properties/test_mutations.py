"""Damaged input gives a result or the parser's own error. RACKPROOF_TEST_EFFORT=100 looks harder."""

import pytest

from tests.properties.mutation import surprises
from tests.properties.parsers import PARSERS


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_gives_a_result_or_its_own_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert surprises(*PARSERS[name]) == {}


def test_an_error_that_only_has_the_right_type_is_a_surprise():
    assert surprises(int, [b"1"], (ValueError,), count=20)
