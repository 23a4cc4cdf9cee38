"""Which edits of a Python file cannot change a result."""

import pytest

from lengen_hpc.snapshot.python_edits import is_same_program

CODE = '''"""Train."""
from lengen_hpc.problems import problem
import functools, plt

def run(x):
    """Old."""
    plt.plot(x)
    return max(x, 1)
'''


def is_harmless(new, *others, old=CODE, either_way=False):
    sources = (source.encode() for source in others)
    return is_same_program(old.encode(), new.encode(), sources, either_way=either_way)


@pytest.mark.parametrize(
    "new",
    [
        f"# Why.\n\n{CODE}",
        CODE.replace("max(x, 1)", "(max(\n  x,\n  1,\n))"),
        CODE.replace("\n", "\r\n"),
        "\ufeff" + CODE,
        CODE.replace("Old.", "New."),
        CODE.replace('    """Old."""\n', ""),
        CODE + "def other(): pass",
        CODE + "def plot(): return helper()\nasync def helper(): pass",
        CODE + "class Other(dict): pass",
        CODE + "@problem(vocab_size=2)\ndef parity(length, rng): pass",
    ],
)
def test_these_change_nothing(new):
    assert is_harmless(new, "import train\ntrain.run(1)  # other")


@pytest.mark.parametrize(
    "new",
    [
        CODE.replace("1", "1.0"),
        CODE.replace("1", "True"),
        CODE + "LIMIT = 3",
        CODE + "import os",
        CODE + "def max(*_): return 0",
        CODE + "def run(x): return 0",
        CODE + "def functools(): pass",
        CODE + "def __getattr__(name): return 0",
        CODE + "@functools.cache\ndef other(): pass",
        CODE + "    def inner(): pass",
        CODE + "def other(:",
    ],
)
def test_these_may_change_a_result(new):
    assert not is_harmless(new)


@pytest.mark.parametrize(
    "other",
    [
        "getattr(train, 'hook', None)",
        "try: train.hook()\nexcept AttributeError: pass",
        "try: from train import hook\nexcept ImportError: pass",
        "from train import *\nhook()",
    ],
)
def test_a_new_function_counts_if_another_file_looks_for_it(other):
    assert not is_harmless(CODE + "def hook(): pass", other)


def test_a_docstring_counts_only_where_it_can_be_read():
    new = CODE.replace("Old.", "New.")
    assert not is_harmless(new + "print(__doc__)", old=CODE + "print(__doc__)")
    assert not is_harmless(new + "print(run.__doc__)", old=CODE + "print(run.__doc__)")
    assert not is_harmless(new, "print(train.run.__doc__)")
    assert is_harmless(new, "Parser(description=__doc__)")


def test_removing_a_function_is_a_change_but_two_runs_may_differ_by_one():
    old = CODE + "def other(): pass"
    assert not is_harmless(CODE, old=old)
    assert is_harmless(CODE, old=old, either_way=True)
