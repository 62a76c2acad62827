import pandas as pd
import pytest
import statsmodels.datasets

from genboot import datasets
from genboot.errors import GenbootError


@pytest.mark.parametrize("name", ["anes96", "engel", "grunfeld"])
def test_a_data_set_equals_its_public_domain_source(name):
    source, ours = getattr(statsmodels.datasets, name), datasets.load(name)
    assert "public domain" in source.COPYRIGHT
    pd.testing.assert_frame_equal(ours, source.load_pandas().data[ours.columns], check_dtype=False)


def test_an_unknown_data_set_gets_the_list():
    with pytest.raises(GenbootError, match="'anes96', 'engel', 'grunfeld'"):
        datasets.path("iris")
