import gc

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded_in_own_folder(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all that the tests have imported
