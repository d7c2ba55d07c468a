"""Each task's usual score, from a model's raw output and the truth. It shares no code with dxonnx's losses."""

from itertools import groupby

import numpy as np
import torch
from sklearn import metrics
from torchvision import ops

_LEAST_SCORE = 0.01
_SUPPRESSION_IOU = 0.5
_MATCH_IOUS = (0.5, 0.75)
_NEIGHBOURS = 10


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean((scores if scores.ndim == 1 else scores.argmax(axis=1)) == labels))


def f1(shares: np.ndarray, tags: np.ndarray) -> float:
    return float(metrics.f1_score(tags, shares > 0.5, average="micro"))


def r_squared(amounts: np.ndarray, truth: np.ndarray) -> float:
    return float(metrics.r2_score(truth, amounts))


def foreground_iou(scores: np.ndarray, masks: np.ndarray) -> float:
    """The mean over the classes other than 0. One channel is a probability of class 1."""
    found = scores[:, 0] > 0.5 if scores.shape[1] == 1 else scores.argmax(axis=1)
    pairs = [(found == label, masks == label) for label in range(1, masks.max() + 1)]
    return float(np.mean([(ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in pairs]))


def neighbour_precision(vectors: np.ndarray, labels: np.ndarray) -> float:
    """The share of each input's nearest ten, by cosine, that have its label."""
    cosines = metrics.pairwise.cosine_similarity(vectors)
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argpartition(-cosines, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    return float(np.mean(labels[nearest] == labels[:, None]))


def lines_read(shares: np.ndarray, lines: np.ndarray) -> float:
    """The share of lines that greedy decoding reads without a mistake. Class 0 is the blank."""
    read = ([label for label, _ in groupby(frames) if label] for frames in shares.argmax(axis=2))
    return float(np.mean([ours == list(line) for ours, line in zip(read, lines, strict=True)]))


def tag_f1(shares: np.ndarray, tags: np.ndarray) -> float:
    """Micro-averaged over the frames, for the classes other than 0."""
    classes = range(1, shares.shape[2])
    return float(metrics.f1_score(tags.ravel(), shares.argmax(axis=2).ravel(), labels=classes, average="micro"))


def active_f1(shares: np.ndarray, active: np.ndarray) -> float:
    """Of the active frames of all the clips."""
    return float(metrics.f1_score(active.ravel(), shares.ravel() > 0.5))


def reciprocal_rank(scores: np.ndarray, relevant: np.ndarray) -> float:
    """The mean over the queries. `relevant` has a row for each, with one passage marked."""
    scores = scores.reshape(relevant.shape)
    return float(np.mean(1 / (scores >= scores[relevant][:, None]).sum(axis=1)))


def mean_average_precision(output: np.ndarray, anchors: np.ndarray) -> float:
    """The mean over the classes, and over IoUs of 0.5 and 0.75. `anchors` are those of `scenes.Scenes`."""
    hits: list[tuple[float, int, float, bool]] = []
    objects = []
    for rows, cells in zip(torch.from_numpy(output).transpose(1, 2), anchors, strict=True):
        truth = torch.from_numpy(np.unique(cells[:, cells[4] > 0].T, axis=0))
        objects += (truth[:, 4] - 1).tolist()
        rows = rows[rows[:, 4:].amax(dim=1) > _LEAST_SCORE]
        scores, labels = rows[:, 4:].max(dim=1)
        kept = ops.batched_nms(ops.box_convert(rows[:, :4], "cxcywh", "xyxy"), scores, labels, _SUPPRESSION_IOU)
        corners = [ops.box_convert(boxes[:, :4], "cxcywh", "xyxy") for boxes in (rows[kept], truth)]
        overlaps, nearest = (ops.box_iou(*corners) * (labels[kept, None] == truth[:, 4] - 1)).max(dim=1)
        boxes = list(zip(*(each.tolist() for each in (labels[kept], scores[kept], overlaps, nearest)), strict=True))
        for least in _MATCH_IOUS:
            taken = set()
            for label, score, overlap, index in boxes:
                hits.append((least, label, score, overlap >= least and index not in taken))
                taken |= {index} if overlap >= least else set()
    table = np.array(hits).reshape(-1, 4)
    table = table[np.argsort(-table[:, 2], kind="stable")]
    averages = []
    for least in _MATCH_IOUS:
        for label in set(objects):
            right = table[(table[:, 0] == least) & (table[:, 1] == label), 3]
            precisions = right.cumsum() / np.arange(1, len(right) + 1)
            averages.append((precisions * right).sum() / objects.count(label))
    return float(np.mean(averages))
