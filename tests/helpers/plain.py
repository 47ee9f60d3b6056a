"""Slow, obvious twins of the fast routines: the tests' oracles, and the benchmarks' plain references."""

import torch


def rodrigues(source, target):
    """The shortest rotations [..., 3, 3] that take unit vectors `source` to `target`."""
    source, target = torch.broadcast_tensors(source, target)
    x, y, z = torch.linalg.cross(source, target).unbind(-1)
    zero = torch.zeros_like(x)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))
    cosine = (source * target).sum(-1)[..., None, None]
    return torch.eye(3).to(source) + cross + cross @ cross / (1 + cosine).clamp(min=1e-12)


def literal_attention(q, k, v, query_dirs, key_dirs):
    """Eq. 5 and 6 as printed: every key rotated for every query."""
    R = rodrigues(key_dirs[:, None], query_dirs[:, :, None])  # [B, M, N, 3, 3]
    d = q.shape[-1]
    whole = torch.eye(d).to(q).repeat(*R.shape[:3], 1, 1)
    for start in range(0, d - 2, 3):
        whole[..., start : start + 3, start : start + 3] = R
    return (torch.einsum("bhmi,bmnij,bhnj->bhmn", q, whole, k) / d**0.5).softmax(-1) @ v


def nine_product_attention(q, k, v, R):
    """Eq. 5 with one matrix product for each entry of R [B, M, N, 3, 3]."""
    rotated = q.shape[-1] // 3 * 3
    scores = q[..., rotated:] @ k[..., rotated:].mT
    for i in range(3):
        for j in range(3):
            scores = scores + R[:, None, :, :, i, j] * (q[..., i:rotated:3] @ k[..., j:rotated:3].mT)
    return (scores / q.shape[-1] ** 0.5).softmax(-1) @ v


def project(depth, exo_K, ego_K, ego_from_exo):
    """One image's points: their ego pixels [N, 2], and where they are in ego axes [N, 3]."""
    rows, columns = torch.meshgrid(*(torch.arange(n).to(depth) + 0.5 for n in depth.shape), indexing="ij")
    pixels = torch.stack([columns, rows, torch.ones_like(rows)], -1).flatten(0, 1)
    points = pixels @ exo_K.inverse().T * depth.reshape(-1, 1) @ ego_from_exo[:3, :3].T + ego_from_exo[:3, 3]
    return points @ ego_K[:2].T / points[:, 2:], points


def plain_splat(features, depth, exo_K, ego_K, ego_from_exo, size, radius=2.0, points_per_pixel=16, head_radius=0.0):
    """A row of pixels at a time: the nearest points of each by `topk`, blended front to back."""
    images, coverages = [], []
    centres = torch.arange(size).to(depth) + 0.5
    for values, *camera in zip(features.flatten(2).mT, depth, exo_K, ego_K, ego_from_exo, strict=True):
        uv, points = project(*camera)
        with torch.no_grad():
            visible = (points[:, 2] > 0) & (points.norm(dim=1) >= head_radius)
            visible &= (uv[:, 0] > -radius) & (uv[:, 0] < size + radius)
            by_depth = points[:, 2].argsort(stable=True)
            by_depth = by_depth[visible[by_depth]]
            u, v = uv[by_depth].T.contiguous()
            chosen = torch.full((size, size, points_per_pixel), -1, device=depth.device)
            for row, y in enumerate(centres):
                near = ((v - y).abs() < radius).nonzero()[:, 0]
                covers = (u[near] - centres[:, None]) ** 2 + (v[near] - y) ** 2 < radius**2
                rank, which = near.where(covers, len(u)).topk(min(points_per_pixel, len(near)), largest=False)
                chosen[row, :, : which.shape[1]] = by_depth[near[which]].where(rank < len(u), -1)
        grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1)[:, :, None]
        picked = chosen.clamp(min=0).flatten()
        distance2 = (uv.index_select(0, picked).view(*chosen.shape, 2) - grid).square().sum(-1)
        alpha = (1 - (distance2 / radius**2).clamp(0.001, 1).sqrt()) * (chosen >= 0)
        weight = alpha * torch.cat([torch.ones_like(alpha[..., :1]), 1 - alpha[..., :-1]], -1).cumprod(-1)
        gathered = values.index_select(0, picked).view(*chosen.shape, -1)
        images.append((weight[..., None, :] @ gathered)[:, :, 0].permute(2, 0, 1))
        coverages.append(weight.sum(-1))
    return torch.stack(images), torch.stack(coverages)
