"""Users' own trainer objects, for the parallel strategies."""

import torch

import hetnet


def data(rank, epoch):
    """Each rank has another number of rows."""
    generator = torch.Generator().manual_seed(100 * epoch + rank)
    return torch.randn(3 + 2 * rank, 4, generator=generator, dtype=torch.float64)


class Regression:
    """`late` gets no gradient before epoch 2, and then only from rank 1."""

    def __init__(self, trouble=lambda epoch: None):
        self.weight = torch.nn.Parameter(torch.randn(4, dtype=torch.float64))
        self.late = torch.nn.Parameter(torch.ones(2, dtype=torch.float64))
        self.params = [self.weight, self.late]
        self.optimizer = torch.optim.SGD(self.params, lr=0.1, momentum=0.9, weight_decay=0.1)
        self.rank, self.trouble = hetnet.worker_info().rank, trouble

    def loss(self, rank, epoch):
        rows = data(rank, epoch)
        loss = (rows @ self.weight - rows.sum(1)).square().sum()
        return loss + (rows[:, :2] @ self.late).square().sum() if epoch >= 2 and rank == 1 else loss

    def run_batch(self, epoch):
        return epoch, {"num_steps": len(data(self.rank, epoch)), "ranks": [self.rank], "draws": [torch.rand(()).item()]}

    def compute_grad(self, epoch):
        loss = self.loss(self.rank, epoch)
        factor = self.trouble(epoch)
        (loss if factor is None else loss * factor).backward()
        return {"loss": loss.detach()}


def plain_training(start, ranks_by_epoch):
    """The same updates in one process, from the same data."""
    plain = Regression()
    with torch.no_grad():
        plain.weight.copy_(start)
    for epoch, ranks in enumerate(ranks_by_epoch):
        if ranks:
            plain.optimizer.zero_grad()
            steps = sum(len(data(rank, epoch)) for rank in ranks)
            (sum(plain.loss(rank, epoch) for rank in ranks) / steps).backward()
            plain.optimizer.step()
    return plain


class Counter:
    """Each update of rank r lowers entry r by exactly 1."""

    def __init__(self, trouble=lambda epoch: None):
        self.info, self.trouble = hetnet.worker_info(), trouble
        self.params = [torch.nn.Parameter(torch.zeros(self.info.count))]
        self.optimizer = torch.optim.SGD(self.params, lr=1.0)

    def run_batch(self, epoch):
        self.trouble(epoch)
        return None, {"num_steps": 1, "by_rank": torch.eye(self.info.count)[self.info.rank]}

    def compute_grad(self, batch):
        self.params[0][self.info.rank].backward()
