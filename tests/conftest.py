import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings."""
    if not os.environ.get("POPFIELD_DATA"):
        pytest.skip("POPFIELD_DATA does not name a folder of real recordings")
    return Path(os.environ["POPFIELD_DATA"])
