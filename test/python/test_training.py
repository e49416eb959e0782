"""Data-parallel training gives the losses of one process that sees the whole batch."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

STEPS = 8
BATCH = 24


def make_model(device):
    torch.manual_seed(0)
    layers = [nn.Linear(16, 301), nn.Tanh(), nn.Linear(301, 67), nn.Tanh(), nn.Linear(67, 5)]
    return nn.Sequential(*layers).to(device)


def train(model, device, share=slice(None)):
    random = torch.Generator().manual_seed(1)
    teacher = torch.randn(16, 5, generator=random) / 4
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.5)
    losses = []
    for _ in range(STEPS):
        x = torch.randn(BATCH, 16, generator=random)[share]
        loss = nn.functional.mse_loss(model(x.to(device)), (x @ teacher).to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def ddp(model, world):
    with torch.no_grad():
        model[0].weight += world.rank  # DDP must spread rank 0's.
    return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)


def shard(model, mesh):
    from torch.distributed.fsdp import fully_shard

    for module in [*model[::2], model]:
        fully_shard(module, mesh=mesh)
    return model


def fsdp2(model, world):
    return shard(model, init_device_mesh(world.device.type, (world.size,)))


def check_losses(world, wrap):
    expected = train(make_model(world.device), world.device)
    assert expected[-1] < expected[0] / 2
    model = wrap(make_model(world.device), world)
    losses = train(model, world.device, slice(world.rank, None, world.size))
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)


@pytest.mark.ranks(2, 3, 4)
@pytest.mark.parametrize("wrap", [ddp, fsdp2], ids=lambda wrap: wrap.__name__)
def test_losses_equal_a_single_process(world, wrap):
    check_losses(world, wrap)


@pytest.mark.ranks(4)
def test_replicated_shards_too(world):
    mesh = init_device_mesh(world.device.type, (2, 2), mesh_dim_names=("replicas", "shards"))
    check_losses(world, lambda model, _: shard(model, mesh))
