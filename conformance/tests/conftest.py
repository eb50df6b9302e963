import os

import pytest


@pytest.fixture(scope="session")
def binary():
    """The tpubridge under test; conformance/python sets the variable."""
    return os.path.abspath(os.environ["TPUBRIDGE"])
