import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lagrange_consistency.models.convolution import WIDE, AsProducts

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(pairs, pairs, st.tuples(st.integers(0, 2), st.integers(0, 2)), pairs, st.booleans())
def test_a_product_gives_the_convolution_and_its_gradients(kernel, stride, padding, extra, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, WIDE, kernel, stride, padding, bias=bias).double()
    images = torch.randn(
        2, 3, kernel[0] + extra[0], kernel[1] + extra[1], dtype=torch.float64
    ).requires_grad_()
    with AsProducts():
        product = layer(images)
    expected = layer(images)
    assert "Convolution" not in product.grad_fn.name()
    both = (
        [out, *torch.autograd.grad(out.sin().sum(), [images, *layer.parameters()])]
        for out in (product, expected)
    )
    assert all(torch.allclose(*pair) for pair in zip(*both, strict=True))


def test_other_convolutions_are_left_to_pytorch():
    for options, side in (({"groups": 2}, 4), ({"dilation": 2}, 8), ({"padding": "same"}, 4), ({}, 32)):
        with AsProducts():
            assert (
                "Convolution"
                in nn.Conv2d(2, WIDE, 3, **options)(torch.zeros(1, 2, side, side)).grad_fn.name()
            )
