"""stretto.scaled_matmul_reduce_scatter against products in float64."""

import pytest
import torch

import stretto

K, N = 96, 72


def operands(rank, rows, dtype, scaling, device):
    generator = torch.Generator().manual_seed(rank)
    a = torch.randn(*rows, K, generator=generator).to(device, dtype)
    weight = torch.randn(N, K, generator=generator).to(device, dtype)
    shapes = {"none": [], "tensor": [(), ()], "row": [(*rows, 1), (1, N)]}[scaling]
    return a, weight.T, *(torch.rand(shape, generator=generator).to(device) for shape in shapes)


def product(a, b, a_scale=1, b_scale=1):
    return (a.double() @ b.double()) * a_scale * b_scale


@pytest.mark.ranks(4, devices=["cuda"])
@pytest.mark.parametrize(
    ("rows", "dtype", "scaling", "reduce_op"),
    [
        ((256,), torch.float8_e4m3fn, "row", "sum"),
        ((3,), torch.float8_e4m3fn, "tensor", "avg"),
        ((8, 5), torch.float8_e4m3fn, "row", "sum"),
        ((131,), torch.bfloat16, "none", "sum"),
    ],
)
def test_equals_the_sum_of_products(world, rows, dtype, scaling, reduce_op):
    everyone = [operands(rank, rows, dtype, scaling, world.device) for rank in range(world.size)]
    products = torch.stack([product(*each) for each in everyone])
    total = products.sum(0) if reduce_op == "sum" else products.mean(0)
    expected = total.tensor_split(world.size)[world.rank]
    a, b, *scales = everyone[world.rank]

    def fused(b):
        return stretto.scaled_matmul_reduce_scatter(a, b, *scales, reduce_op=reduce_op)

    compiled = torch.compile(fused, fullgraph=True, backend="aot_eager")
    for out in (fused(b), fused(b.contiguous()), compiled(b)):
        assert (out.shape, out.dtype) == (expected.shape, torch.bfloat16)
        assert (out - expected).norm() <= 2**-7 * expected.norm()


@pytest.mark.ranks(2, devices=["cpu"])
def test_bad_arguments_are_named(world):
    a, b, a_scale, b_scale = operands(0, (6,), torch.bfloat16, "row", "cpu")
    for message, arguments in {
        "GPUs only": (a, b),
        "a is torch.float32": (a.float(), b),
        "b has shape": (a, b.T),
        "multiple of the group's 2": (a.view(3, 2, K), b),
        r"a_scale.* has shape \[72\]": (a, b, b_scale),
        "b_scale.* is torch.float64": (a, b, a_scale, b_scale.double()),
        "reduce_op is 'max'": (a, b, None, None, "max"),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            stretto.scaled_matmul_reduce_scatter(*arguments)
