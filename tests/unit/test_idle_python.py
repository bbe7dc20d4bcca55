import pytest

from matrix.inputs.python_tests import why_idle


@pytest.mark.parametrize(
    ("source", "is_idle"),
    [
        ("def test_sum():\n  pass", True),
        ("size = int('2')\nclass SumTest:\n  def test(self): pass", True),
        ("def main():\n  pass", True),
        ("def test_sum():\n  pass\ntest_sum()", False),
        ("class TestSum: pass\nif __name__ == '__main__':\n  unittest.main()", False),
        ("def unused():\n  pass\ncomm.Bcast(data)", False),
        ("print(", False),
    ],
)
def test_a_file_that_only_defines_things_tests_nothing(source, is_idle):
    assert bool(why_idle("a.py", source.encode())) == is_idle
