"""The test suite. Its packages mirror those of `fastroot`, and `support` holds shared helpers."""

import pytest

pytest.register_assert_rewrite("tests.support")
