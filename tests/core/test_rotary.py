import pytest
import torch
import torch.nn.functional as F

from fourdiff_core import rotary_attention
from helpers.plain import literal_attention, nine_product_attention, rodrigues


def tensors(seed, d, dtype=torch.float64):
    torch.manual_seed(seed)
    q, k, v = (torch.randn(2, 3, tokens, d, dtype=dtype) for tokens in (7, 5, 5))
    return q, k, v, *(F.normalize(torch.randn(2, tokens, 3, dtype=dtype), dim=-1) for tokens in (7, 5))


def test_the_oracle_turns_keys_onto_queries_by_the_shortest_way():
    *_, queries, _ = tensors(0, 3)
    keys = queries.roll(1, 1)
    R, axis = rodrigues(keys, queries), torch.linalg.cross(keys, queries)[..., None]
    torch.testing.assert_close(R @ keys[..., None], queries[..., None])
    torch.testing.assert_close(R @ axis, axis)


@pytest.mark.parametrize("d", [2, 3, 8, 12, 64])
def test_matches_equation_5_in_values_and_gradients(d):
    inputs = [x.requires_grad_() for x in tensors(d, d)]
    results = []
    for attention in (rotary_attention, literal_attention):
        out = attention(*inputs[:3], *(F.normalize(x, dim=-1) for x in inputs[3:]))
        results.append([out, *torch.autograd.grad(out.square().sum(), inputs, materialize_grads=True)])
    torch.testing.assert_close(*results)
    R = rodrigues(inputs[4][:, None], inputs[3][:, :, None])
    torch.testing.assert_close(nine_product_attention(*inputs[:3], R), results[1][0])


def test_fp32_stays_accurate_a_tenth_of_a_degree_from_opposite():
    q, k, v, queries, _ = tensors(0, 12)
    keys = F.normalize(-queries[:, :5] + 2e-3 * torch.randn(2, 5, 3), dim=-1)
    single = rotary_attention(*(x.float() for x in (q, k, v, queries, keys)))
    torch.testing.assert_close(single.double(), literal_attention(q, k, v, queries, keys), atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_opposite_directions_stay_finite(dtype):
    q, k, v, queries, _ = tensors(0, 12, dtype)
    queries[0, :6] = torch.cat([torch.eye(3), -torch.eye(3)])
    inputs = [x.clone().requires_grad_() for x in (q, k, v, queries, -queries[:, :5])]
    out = rotary_attention(*inputs)
    out.sum().backward()
    assert out.dtype == dtype and out.isfinite().all() and all(x.grad.isfinite().all() for x in inputs)


def test_one_shared_direction_gives_plain_attention():
    q, k, v, queries, _ = tensors(0, 12)
    out = rotary_attention(q, k, v, queries[:, :1].expand(-1, 7, -1), queries[:, :1].expand(-1, 5, -1))
    torch.testing.assert_close(out, F.scaled_dot_product_attention(q, k, v))
