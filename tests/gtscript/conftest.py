import warnings

import pytest

from isotach import IsotachWarning


@pytest.fixture(autouse=True)
def _no_stray_warnings_about_definitions():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Hint:", IsotachWarning)
        yield
