"""A program written against the release keeps working. `interface.py` says how it was recorded."""

import pytest
from interface import (
    RECORDED,
    broken_commands,
    broken_names,
    broken_objects,
    changes_of_signature,
    signature,
)
from pinning import read_json

RELEASED = read_json(RECORDED)


def test_released_names_keep_their_paths_members_keywords_and_defaults():
    assert list(broken_names(RELEASED["names"])) == []


def test_released_commands_keep_their_flags():
    assert list(broken_commands(RELEASED["commands"])) == []


@pytest.mark.slow
def test_what_the_api_returns_keeps_its_attributes():
    assert list(broken_objects(RELEASED["objects"])) == []


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda a, b=1, *, c=2: None, False),
        (lambda a, b=1, d=0, *, e=0, c=2: None, False),
        (lambda a=0, b=1, c=2: None, False),
        (lambda x, b=1, *, c=2: None, True),
        (lambda a, d=0, b=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, /, b=1, *, c=2: None, True),
        (lambda a, b, *, c=2: None, True),
        (lambda a, b=1, *, c=3: None, True),
        (lambda a, b=1: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_a_signature_may_grow_but_not_break_a_call(later, breaks):
    released = signature(lambda a, b=1, *, c=2: None)
    assert any(changes_of_signature(released, signature(later))) == breaks
