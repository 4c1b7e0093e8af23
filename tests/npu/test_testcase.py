import numpy as np
import pytest
import torch

from qcc.npu.testing import testcase

CASE = testcase.TestCase()
NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("compare", [CASE.assertEqual, CASE.assertRtolEqual])
class TestBoth:
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2])
    def test_equal_values_pass_and_others_fail(self, compare, dtype):
        x = torch.tensor([1, NAN, INF]).to(dtype)
        compare((x, x), (x.clone(), x))
        for other in ([2, NAN, INF], [1, 0, INF], [1, NAN, -INF], [1, NAN, 3], [[1, NAN, INF]]):
            with pytest.raises(AssertionError):
                compare(x, torch.tensor(other).to(dtype))

    def test_lengths_must_agree(self, compare):
        with pytest.raises(AssertionError):
            compare([np.ones(1)], [np.ones(1), np.ones(1)])


def test_integers_do_not_wrap():
    with pytest.raises(AssertionError):
        CASE.assertEqual(np.int8([127]), np.int8([-128]), 1)


def test_assert_equal_takes_a_precision_and_other_objects():
    CASE.assertEqual(torch.tensor([3]), torch.tensor([4]), 1)
    CASE.assertEqual(torch.tensor([3]), 3)
    CASE.assertEqual(torch.int8, torch.int8)
    for x, y in ((torch.tensor([2**60]), torch.tensor([2**60 + 1])), ("a", "b"), (torch.int8, torch.int32)):
        with pytest.raises(AssertionError, match="why"):
            CASE.assertEqual(x, y, "why")


def test_bfloat16_gets_both_tolerances_at_once():
    x = torch.tensor([0, 1000], dtype=torch.bfloat16)
    CASE.assertRtolEqual(x, torch.tensor([0.005, 1004], dtype=torch.bfloat16), prec16=0.01)
    with pytest.raises(AssertionError):
        CASE.assertRtolEqual(x, torch.tensor([0.02, 1000], dtype=torch.bfloat16), prec16=0.01)


def test_the_tolerance_depends_on_the_type():
    x, y = np.float32([1000]), np.float32([1000.5])
    CASE.assertRtolEqual(x.astype(np.float16), y.astype(np.float16))
    CASE.assertRtolEqual(x, y, 1e-3)
    for other in (y, x.astype(np.float16)):
        with pytest.raises(AssertionError):
            CASE.assertRtolEqual(x, other)
