import gc
from itertools import groupby

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded_in_own_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all that the tests have imported


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for _, group in groupby(items, lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        if sampled := cases[0].get_closest_marker("sampled"):
            [count] = sampled.args
            quick = {index * len(cases) // count for index in range(count)}
            for index in set(range(len(cases))) - quick:
                cases[index].add_marker(pytest.mark.slow)
