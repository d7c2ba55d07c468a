"""What to climb, towards a box that one model has and the other lacks. Proposals are `(batch, count, columns)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dxonnx.config.task_settings import DetectionSettings
from dxonnx.tasks.box_heads import CLASS, PROPOSALS, RIVAL, SCORE
from dxonnx.tasks.box_outlines import BOX, keypoint_similarity, keypoints
from dxonnx.tasks.boxes import areas

if TYPE_CHECKING:
    from torch import Tensor

_FOLLOWED = 200
"""Each of a model's best proposals is matched with each of the other's, so the work grows with the square of this."""
_FAINT = 1e-3
"""Proposals below this share of the best one's score add next to nothing, and are left out where all rows allow."""
_LEAST_SHARE = 1e-6
_ABSENT = 1e-9
"""The odds of a box that a model doesn't propose at all."""
_SOFTNESS = 2.0
"""In logits. Whether a box is there is smoothed over this much, so that it has a gradient."""
_FOCUS = 4.0
"""How strongly the boxes nearest to a finding are favoured. At 1, many faint ones outweigh them between them."""
_POSE_POWER = 8
"""Two poses that only just match, at a similarity of a half, have lost 5.5 logits by this power of it."""


def likeliest_proposals(scores: Tensor, most: int = _FOLLOWED) -> Tensor:
    """Picks the `most` likeliest proposals from `(batch, width)` scores, or fewer where the rest are faint."""
    proposals = scores.reshape(len(scores), PROPOSALS, -1)
    count = int((proposals[..., SCORE] > _FAINT * proposals[..., SCORE].amax(dim=1, keepdim=True)).sum(dim=1).max())
    count = min(max(count, 1), most)
    return proposals.take_along_dim(proposals[..., SCORE].topk(count, dim=1).indices[..., None], dim=1)


def leads(proposals: Tensor, threshold: float) -> Tensor:
    """Gives how far each proposal is ahead of the threshold and its box's other classes, in unsaturated logits."""
    bar = proposals[..., RIVAL].clamp(min=threshold)
    return proposals[..., SCORE].logit(_LEAST_SHARE) - bar.logit(_LEAST_SHARE)


def matched_lead(wanted: Tensor, proposals: Tensor, threshold: float, settings: DetectionSettings) -> Tensor:
    """Gives, for each of `wanted`, a soft maximum of the leads of the `proposals` that match it.

    Rotated boxes go by their upright ones here. A match of poses fades as their keypoints part, which has a gradient.
    """
    import torch

    first = wanted.detach()[:, :, None]
    second = proposals.detach()[:, None]
    across, down = (
        (first[..., axis + 2].minimum(second[..., axis + 2]) - first[..., axis].maximum(second[..., axis])).clamp(min=0)
        for axis in (0, 1)
    )
    shared = across * down
    union = areas(first[..., :BOX]) + areas(second[..., :BOX]) - shared
    matches = (shared >= settings.iou_threshold * union) & (first[..., CLASS] == second[..., CLASS])
    weights = matches.to(proposals.dtype)
    if keypoints(wanted) is not None:
        rows, ours, theirs = matches.nonzero(as_tuple=True)
        similarity = keypoint_similarity(wanted[rows, ours], proposals[rows, theirs], torch)
        weights = weights.index_put((rows, ours, theirs), similarity**_POSE_POWER)
    odds = weights @ leads(proposals, threshold).exp()[..., None]
    lead: Tensor = (odds[..., 0] + _ABSENT).log()
    return lead


def toward_unmatched(having: Tensor, lacking: Tensor, threshold: float, settings: DetectionSettings) -> Tensor:
    """Gives a `(batch,)` soft maximum, over the boxes, of the logarithm of the chance that only `having` has it.

    It rises with an extra box in `having`, and with a missed or relabelled one in `lacking`.
    """
    from torch.nn.functional import logsigmoid

    sure = logsigmoid(leads(having, threshold) / _SOFTNESS)
    missing = logsigmoid(-matched_lead(having, lacking, threshold, settings) / _SOFTNESS)
    return (_FOCUS * (sure + missing)).logsumexp(dim=1) / _FOCUS
