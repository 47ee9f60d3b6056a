"""4DIFF as a careful researcher would first write it, on the weights of a `FourDiff`.

Eq. 5 takes nine matrix products, features are splatted for every point, and each sampling step projects its keys again.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fourdiff_core.batch import Batch
from fourdiff_core.methods.fourdiff.model import FourDiff
from fourdiff_core.methods.prior import HOLE, attention_tables
from fourdiff_core.networks.dit import TIME_CHANNELS, _modulate, _sinusoids
from fourdiff_core.noise import PairRandom
from helpers.plain import nine_product_attention, plain_splat, rodrigues


def condition(model: FourDiff, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    config, size = model.config, model.config.size
    features = model.encoder(batch.exo) if batch.features is None else batch.features.float()
    depth = model.depth(batch.exo, batch.disparity)
    grid = model.narrow_features(features).mT.unflatten(2, (model.exo_tokens, -1)).float()
    cameras = batch.exo_K, batch.ego_K, batch.ego_from_exo
    with torch.autocast(depth.device.type, enabled=False):
        values = torch.cat([batch.exo, F.interpolate(grid, size)], dim=1)
        image, coverage = plain_splat(
            values, depth, *cameras, size, config.prior.radius, config.prior.points_per_pixel, model.head_radius
        )
        tables = attention_tables(batch, depth, model.grid // config.denoiser.patch, model.exo_tokens)
        R = rodrigues(tables.key_frames[:, None, :, 2], tables.query_frames[:, :, None, 2])
    coverage = coverage[:, None]
    colour = 2 * image[:, :3] / coverage.clamp(min=HOLE) - (coverage / HOLE).clamp(max=1)
    x_prior = F.pixel_unshuffle(torch.cat([colour, coverage], dim=1), config.stride)
    return torch.cat([x_prior, F.avg_pool2d(image[:, 3:], config.stride)], dim=1), features, R


def denoise(model: FourDiff, noisy: Tensor, time: Tensor, prior: Tensor, features: Tensor, R: Tensor) -> Tensor:
    dit, heads = model.denoiser, model.config.denoiser.heads

    def split(x: Tensor) -> Tensor:
        return x.unflatten(-1, (heads, -1)).transpose(1, 2)

    x = dit.embed_latent(dit._patches(noisy)) + dit.embed_prior(dit._patches(prior)) + dit.positions
    c = dit.embed_time(_sinusoids(time, TIME_CHANNELS))[:, None]
    for block in dit.blocks:
        terms, cross = block.modulation(c).chunk(9, dim=-1), block.cross_attention
        x = x + terms[2] * block.self_attention(_modulate(x, *terms[0:2]))
        q, k, v = map(split, (cross.q(_modulate(x, *terms[6:8])), *cross.kv(features).chunk(2, dim=-1)))
        x = x + terms[8] * cross.out(nine_product_attention(q, k, v, R).transpose(1, 2).flatten(2))
        x = x + terms[5] * block.mlp(_modulate(x, *terms[3:5]))
    x = dit.output(_modulate(x, *dit.modulation(c).chunk(2, dim=-1)))
    return F.pixel_shuffle(x.mT.unflatten(2, (model.grid // dit.patch, -1)), dit.patch).float()


def loss(model: FourDiff, batch: Batch) -> Tensor:
    draws = PairRandom(batch.seeds, batch.exo.device)
    y = model._latent(batch, draws)
    noisy, time, target = model.diffusion.corrupt(y, draws.normal(y.shape[1:]), draws.uniform())
    return F.mse_loss(denoise(model, noisy, time, *condition(model, batch)), target)


@torch.no_grad()
def predict(model: FourDiff, batch: Batch) -> Tensor:
    conditions = condition(model, batch)
    y = PairRandom(batch.seeds, batch.exo.device).normal((model.autoencoder.channels, model.grid, model.grid))
    steps, bounded = model.config.diffusion.sample_steps, model.autoencoder.bounded
    return model.autoencoder.decode(
        model.diffusion.sample(lambda y, t: denoise(model, y, t, *conditions), y, steps, bounded)
    )
