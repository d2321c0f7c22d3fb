import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def lesions():
    """Twenty made-up catheter results of ten patients, five of them high risk."""
    return pd.DataFrame(
        {
            "patient": [f"p{number // 2}" for number in range(20)],
            "flow": np.linspace(0.04, 0.23, 20).round(2),
            "stenosis_diameter": np.tile([1.2, 1.6], 10),
            "artery_diameter": 4.5,
            "stenosis_length": 10.0,
            "ffr": np.r_[np.full(14, 0.9), 0.8, np.full(5, 0.7)],
        }
    )
