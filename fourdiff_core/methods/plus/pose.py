"""The pose head of `plus`: it finds the wearer's head in an exo image, and reads their pose from a closer look."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fourdiff_core.batch import Views
from fourdiff_core.geometry.cameras import inverted, rotate
from fourdiff_core.geometry.raymarching import sample
from fourdiff_core.methods.method import Sighting
from fourdiff_core.networks.folded_unet import FoldedUNet, Residual, conv, silent
from fourdiff_core.noise import PairRandom

FOLD, MAX_SIDE = 4, 128  # pixels along the side of a cell of the search, and of the image that is searched
CROP = 32  # pixels along the side of a closer look
HEAD_METRES, BODY_METRES = 0.5, 1.8  # across the two closer looks
JITTER = 0.03  # metres by which training aims beside the eyes, as the search will
ELSEWHERE = 0.3  # metres from the eyes, beyond which a place is an example of nobody


class _Reading(NamedTuple):
    """In the axes of a camera that is aimed at the head."""

    place: Tensor  # [N, 3]: metres to the right and down, and the logarithm of a correction to the distance
    forward: Tensor  # [N, 3]
    down: Tensor  # [N, 3]
    log_spread: Tensor  # [N]


class PoseHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.search = FoldedUNet(3, width // 2, FOLD)
        self.cells = silent(width // 2, 4, kernel=1)  # a logit, a place within the cell, and a log depth
        self.head, self.body = _tower(width), _tower(width)
        self.is_head = nn.Linear(4 * width, 1)
        self.read = nn.Sequential(nn.Linear(8 * width + 3, 8 * width), nn.SiLU(), nn.Linear(8 * width, 10))
        self.to(memory_format=torch.channels_last)

    def forward(self, views: Views) -> Sighting:
        """Of all B V views. It does not read their poses."""
        logits, points = self._search(views)
        aim = _at(points, logits.argmax(1))
        head = self.head(_crop(views, aim, HEAD_METRES))
        place, forward, down, log_spread = self._read(head, _crop(views, aim, BODY_METRES), aim)
        axes = _aimed_at(aim)
        eye = torch.cat([place[:, :2], aim.norm(dim=1, keepdim=True)], dim=1) * place[:, 2:].exp()
        pose = rotate(axes, torch.cat([_frame(forward, down), eye[..., None]], dim=2))
        last_row = torch.eye(4, device=pose.device)[3:].expand(len(pose), 1, 4)
        return Sighting(
            torch.cat([pose, last_row], dim=1), self.is_head(head)[:, 0].float().sigmoid(), log_spread.exp()
        )

    def loss(self, views: Views, random: PairRandom) -> Tensor:
        """[B V]."""
        truth = inverted(views.ego_from_exo.flatten(0, 1))
        eye, size = truth[:, :3, 3], views.exo.shape[-1]
        pixel = rotate(views.exo_K.flatten(0, 1), eye[..., None])[..., 0]
        share = pixel[:, :2] / (size * pixel[:, 2:].clamp(min=1e-6))
        in_view = ((share >= 0) & (share < 1)).all(1) & (eye[:, 2] > HEAD_METRES / 2)
        eye = eye.where(in_view[:, None], torch.eye(3, device=eye.device)[2])

        logits, points = self._search(views)
        side = round(logits.shape[1] ** 0.5)
        column, row = (share.clamp(0, 1) * side).long().clamp(max=side - 1).unbind(1)
        found = _at(points, row * side + column)
        searching = F.cross_entropy(logits, row * side + column, reduction="none") + _miss(found, eye)

        *jitter, side_draw = random.normal((views.present.shape[1], 4)).flatten(0, 1).unbind(1)
        distance = (found.detach()[:, 2:] / eye[:, 2:]).clamp(0.7, 1.4)
        aim = (eye + JITTER * torch.stack(jitter, dim=1)) * distance
        with torch.no_grad():
            beside = (F.normalize(points, dim=1) * eye.norm(dim=1)[:, None, None] - eye[..., None]).norm(dim=1)
            decoy = _at(points, logits.where((beside > ELSEWHERE) | ~in_view[:, None], -torch.inf).argmax(1))
        # Half of the views are mirrored, and their answers are mirrored back.
        sign = side_draw.sign()
        heads = self.head(torch.cat([_crop(views, x, HEAD_METRES, sign) for x in (aim, decoy)]))
        reading = self._read(heads[: len(aim)], _crop(views, aim, BODY_METRES, sign), aim, sign)
        there, not_there = self.is_head(heads).float()[:, 0].chunk(2)

        local = rotate(_aimed_at(aim).mT, truth[:, :3])
        correction = (eye.norm(dim=1) / aim.norm(dim=1))[:, None]
        true_place = torch.cat([local[:, :2, 3] / correction, correction.log()], dim=1)
        turn = (reading.forward - local[..., 2]).norm(dim=1)
        reads = (
            4 * (reading.place - true_place).abs().sum(1) + 4 * turn + 2 * (reading.down - local[..., 1]).norm(dim=1)
        )
        doubt = turn.detach() * (-reading.log_spread).exp() + reading.log_spread  # Laplace's likelihood
        return (searching + reads + 0.2 * doubt + F.softplus(-there)).where(in_view, 0) + F.softplus(not_there)

    def _search(self, views: Views) -> tuple[Tensor, Tensor]:
        """For each of C cells, a logit [N, C], and where the eyes would be if they were in it [N, 3, C]."""
        image, K = views.exo.flatten(0, 1), views.exo_K.flatten(0, 1)[..., None]
        size = image.shape[-1]
        if size > MAX_SIDE:
            image = F.interpolate(image, MAX_SIDE, mode="area")
        cells = self.cells(self.search(4 * image - 2)).float()
        line = torch.arange(side := cells.shape[-1], device=cells.device) + 0.5
        u, v = (
            ((cells[:, 1:3] + torch.stack(torch.meshgrid(line, line, indexing="xy"))) * (size / side))
            .flatten(2)
            .unbind(1)
        )
        # What an image shows is the head's size in pixels, so its depth goes with the focal length.
        z = 2 * cells[:, 3].flatten(1).clamp(-3, 3).exp() * K[:, 1, 1] / size
        x, y = (u - K[:, 0, 2]) / K[:, 0, 0], (v - K[:, 1, 2]) / K[:, 1, 1]
        return cells[:, 0].flatten(1), torch.stack([x * z, y * z, z], dim=1)

    def _read(self, head: Tensor, body: Tensor, aim: Tensor, sign: Tensor | None = None) -> _Reading:
        one = torch.ones_like(aim[:, 0])
        mirror = torch.stack([one if sign is None else sign, one, one], dim=1)
        hint = torch.cat([3 * (aim * mirror)[:, :2] / aim[:, 2:], aim.norm(dim=1, keepdim=True).log()], dim=1)
        output = self.read(torch.cat([head, self.body(body), hint], dim=1)).float()
        place, forward, down, spread = output.split(3, dim=1)
        forward, down = (F.normalize(x * mirror, dim=1) for x in (forward, down + torch.eye(3, device=aim.device)[1]))
        return _Reading(0.2 * place * mirror, forward, down, spread[:, 0] - 1)


def _tower(width: int) -> nn.Sequential:
    """A crop -> [N, 4 width]."""
    return nn.Sequential(
        nn.PixelUnshuffle(2),
        conv(12, width),
        conv(width, 2 * width, stride=2),
        Residual(2 * width),
        conv(2 * width, 2 * width, stride=2),
        nn.Flatten(),
        nn.Linear(2 * width * (CROP // 8) ** 2, 4 * width),
        nn.SiLU(),
    )


def _crop(views: Views, aim: Tensor, metres: float, sign: Tensor | None = None) -> Tensor:
    """What a camera at the same place would see if it were turned to `aim` [N, 3], from the stored image."""
    line = ((torch.arange(CROP, device=aim.device) + 0.5) / CROP - 0.5) * metres
    x, y = (grid.flatten().expand(len(aim), -1) for grid in torch.meshgrid(line, line, indexing="xy"))
    rays = torch.stack([x if sign is None else x * sign[:, None], y, aim.norm(dim=1, keepdim=True).expand_as(x)], dim=1)
    pixels = rotate(rotate(views.exo_K.flatten(0, 1), _aimed_at(aim)), rays)
    shares = pixels[:, :2] / (views.exo.shape[-1] * pixels[:, 2:].clamp(min=1e-6))
    inside = ((shares > 0) & (shares < 1)).all(1, keepdim=True)
    image, (width, height) = views.image.flatten(0, 1), views.image_size.flatten(0, 1)[..., None].unbind(1)
    places = torch.stack([shares[:, 0] * width / image.shape[-1], shares[:, 1] * height / image.shape[-2]], dim=-1)
    colours = sample(image, 2 * places[:, None] - 1)[:, :, 0]
    return (4 * colours - 2).where(inside, 0).unflatten(2, (CROP, CROP)).contiguous(memory_format=torch.channels_last)


def _aimed_at(point: Tensor) -> Tensor:
    """The axes [N, 3, 3] of a camera that is turned to `point`, and does not roll."""
    return _frame(F.normalize(point, dim=1), torch.eye(3, device=point.device)[1].expand_as(point))


def _frame(forward: Tensor, down: Tensor) -> Tensor:
    right = F.normalize(torch.linalg.cross(down, forward), dim=1)
    return torch.stack([right, torch.linalg.cross(forward, right), forward], dim=2)


def _at(points: Tensor, cell: Tensor) -> Tensor:
    return points.gather(2, cell[:, None, None].expand(-1, 3, 1))[..., 0]


def _miss(point: Tensor, truth: Tensor) -> Tensor:
    across = (point[:, :2] / point[:, 2:] - truth[:, :2] / truth[:, 2:]).abs().sum(1)
    return 10 * across + 3 * (point[:, 2] / truth[:, 2]).log().abs()
