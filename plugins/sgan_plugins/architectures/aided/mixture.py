"""The mixture of Gaussians that new codes are drawn from."""

import math
import warnings

import torch
from torch import Tensor, nn

RANK = 32  # directions with a spread of their own in each cluster; the others share one
FEWEST = 8  # different images in a cluster, so that none stands for a single image
COPY_DISTANCE = 0.4  # the root mean square difference of two codes; unrelated images are 1.4 apart
LABEL_WEIGHT = 30  # far beyond the distances between codes, so that a cluster's label vectors are alike
LEAST_SPREAD, LEAST_LABEL_SPREAD = 0.05, 0.07
UNUSED = -1e9


class Mixture(nn.Module):
    """Each cluster has a weight, a mean, a covariance of low rank, and the labels that it goes with.

    For classes, `labels` holds the share of each class that lies in each cluster. For label vectors it
    holds each cluster's mean vector, and `label_precision` says how closely a label must match that.
    """

    log_weights: Tensor
    means: Tensor
    axes: Tensor
    spreads: Tensor  # along each axis, then in every other direction
    labels: Tensor
    label_precision: Tensor

    def __init__(self, dim: int, clusters: int, num_classes: int) -> None:
        super().__init__()
        self.sizes, self.z_dim = [dim, clusters], dim + clusters
        self.register_buffer("log_weights", torch.zeros(clusters))
        self.register_buffer("means", torch.zeros(clusters, dim))
        self.register_buffer("axes", torch.zeros(clusters, RANK, dim))
        self.register_buffer("spreads", torch.ones(clusters, RANK + 1))
        self.register_buffer("labels", torch.zeros(clusters, num_classes))
        self.register_buffer("label_precision", torch.zeros(num_classes))
        self.by_class = False
        self.register_load_state_dict_post_hook(_note_kind_of_labels)

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        """Turn latents into codes. Gumbel's trick picks the cluster, so nearby latents tend to share one."""
        z, choice = z.split(self.sizes, 1)
        uniform = (0.5 + 0.5 * torch.erf(choice / math.sqrt(2))).clamp(1e-6, 1 - 1e-6)
        cluster = (self._log_prior(labels) - (-uniform.log()).log()).argmax(1)
        return self.means[cluster] + self._deviation(cluster, z)

    def centre(self, codes: Tensor, labels: Tensor) -> Tensor:
        """Return the mean of the cluster that each code most likely came from."""
        return self.means[self._likeliest(codes, labels)]

    def redraw(self, codes: Tensor, labels: Tensor, share: float) -> Tensor:
        """Draw this share of each code's variance about its cluster's mean afresh."""
        cluster = self._likeliest(codes, labels)
        kept = self.means[cluster].lerp(codes, math.sqrt(1 - share))
        return kept + math.sqrt(share) * self._deviation(cluster, torch.randn_like(codes))

    def fit(self, codes: Tensor, labels: Tensor, cluster_size: int) -> None:
        """Fit by k-means, with about `cluster_size` codes in a cluster, or more if the clusters run out.

        `labels` are class indices [N] or label vectors [N, L]. Near copies count once: a cluster of them
        would put their picture into the model's file.
        """
        every_label, (kept, original) = labels, _drop_near_copies(codes)
        codes, labels = codes[kept], labels[kept]
        if labels.ndim == 1:
            found = _cluster_classes(codes, labels, cluster_size, len(self.means))
        else:
            span = (labels.amax(0) - labels.amin(0)).clamp(min=1e-6)
            count = min(max(len(codes) // cluster_size, labels.shape[1], 1), len(self.means))
            found = _cluster(torch.cat([codes, labels / span * LABEL_WEIGHT], 1), count)

        for buffer in self.buffers():
            buffer.zero_()
        self.log_weights.fill_(UNUSED)
        self.spreads.fill_(LEAST_SPREAD)
        for cluster, members in enumerate(_members(found)):
            self._fit_cluster(cluster, codes[members], len(members) / len(codes))
            if labels.ndim == 2:
                self.labels[cluster] = labels[members].mean(0)
        if labels.ndim == 1:
            self._fit_classes(found, *torch.stack([original, every_label]).unique(dim=1))
        else:
            scatter = (labels - self.labels.cpu()[found]).square().mean(0)
            self.label_precision.copy_(1 / scatter.maximum((LEAST_LABEL_SPREAD * span) ** 2) * (span > 1e-6))
        _note_kind_of_labels(self)

    def _fit_cluster(self, cluster: int, codes: Tensor, weight: float) -> None:
        _, spreads, axes = torch.linalg.svd((codes - codes.mean(0)) / len(codes) ** 0.5, full_matrices=False)
        rest = (spreads[RANK:].square().sum() / (codes.shape[1] - RANK)).sqrt()
        rank = min(RANK, len(axes))
        self.log_weights[cluster], self.means[cluster] = math.log(weight), codes.mean(0)
        self.axes[cluster, :rank] = axes[:rank]
        self.spreads[cluster, :rank] = spreads[:rank].clamp(min=LEAST_SPREAD)
        self.spreads[cluster, -1] = rest.clamp(min=LEAST_SPREAD)

    def _fit_classes(self, found: Tensor, images: Tensor, classes: Tensor) -> None:
        """Let each class draw from the clusters that hold its images, or from all if it has none."""
        counts = torch.zeros(self.labels.shape)
        counts.index_put_((found[images], classes), torch.ones([]), accumulate=True)
        counts[:, counts.sum(0) == 0] = self.log_weights.exp().cpu()[:, None]
        self.labels.copy_(counts / counts.sum(0))

    def _log_prior(self, labels: Tensor) -> Tensor:
        """Return [N, clusters], up to a constant for each label."""
        if not labels.shape[1]:
            return self.log_weights
        if self.by_class:
            shares = labels @ self.labels.T
            return shares.clamp(min=1e-30).log().where(shares > 0, UNUSED / 2 + self.log_weights)
        offsets = labels[:, None] - self.labels
        return self.log_weights - (offsets.square() * self.label_precision).sum(2) / 2

    def _deviation(self, cluster: Tensor, z: Tensor) -> Tensor:
        axes, spreads = self.axes[cluster], self.spreads[cluster]
        along = (axes * z[:, None]).sum(2) * (spreads[:, :-1] - spreads[:, -1:])
        return spreads[:, -1:] * z + (along[:, :, None] * axes).sum(1)

    def _likeliest(self, codes: Tensor, labels: Tensor) -> Tensor:
        spreads, rest = self.spreads[:, :-1], self.spreads[:, -1]
        along = (codes @ self.axes.flatten(0, 1).T).unflatten(1, (-1, RANK))  # ONNX's einsum is slow
        along = along - (self.axes * self.means[:, None]).sum(2)
        squares = codes.square().sum(1, keepdim=True) - 2 * codes @ self.means.T + self.means.square().sum(1)
        squares = (squares - along.square().sum(2)) / rest**2 + (along / spreads).square().sum(2)
        log_volume = spreads.log().sum(1) + (codes.shape[1] - RANK) * rest.log()
        return (self._log_prior(labels) - squares / 2 - log_volume).argmax(1)


def _note_kind_of_labels(mixture: Mixture, *_: object) -> None:
    """Read from the buffers whether they describe classes, so that drawing never has to read a device."""
    sum_to_one = (mixture.labels.sum(0) - 1).abs() < 0.01  # a file may hold the shares as float16
    mixture.by_class = not mixture.label_precision.any() and bool(sum_to_one.all())


def _drop_near_copies(codes: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mask of the codes that no earlier one is near to, and for every code the nearest of those."""
    limit, numbers = COPY_DISTANCE * math.sqrt(codes.shape[1]), torch.arange(len(codes))
    earliest = [
        (torch.cdist(codes[rows], codes[: rows[-1] + 1]) < limit).max(1) for rows in numbers.split(512)
    ]
    kept = torch.cat([found.indices for found in earliest]) == numbers
    original = kept.cumsum(0) - 1
    original[~kept] = _nearest(codes[~kept], codes[kept])
    return kept, original


def _cluster_classes(codes: Tensor, classes: Tensor, cluster_size: int, most: int) -> Tensor:
    """Give each class that has enough images its own clusters. The other classes share theirs."""
    alone = classes.bincount() >= FEWEST
    if alone.sum() >= most:
        alone[:] = False
    shared = ~alone[classes]
    if alone.any() and 0 < shared.sum() < FEWEST:  # too few for a cluster, so each joins its neighbour's
        classes = classes.masked_scatter(shared, classes[~shared][_nearest(codes[shared], codes[~shared])])
    groups = _members(classes.where(alone[classes], -1))
    found, used = torch.empty_like(classes), 0
    for members in groups:
        count = min(
            max(len(members) // cluster_size, 1), 1 + (most - len(groups)) * len(members) // len(codes)
        )
        found[members] = used + _cluster(codes[members], count)
        used = int(found[members].max()) + 1
    return found


def _cluster(points: Tensor, count: int) -> Tensor:
    """Number each point's cluster from 0. The smallest are dissolved until all have enough members."""
    from sklearn.cluster import KMeans

    count = min(count, len(points) // FEWEST)
    if count <= 1:
        return torch.zeros(len(points), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # that it has not converged, which does no harm
        kmeans = KMeans(count, n_init=1, max_iter=50, random_state=0).fit(points.numpy())
    centres = torch.from_numpy(kmeans.cluster_centers_)
    while True:
        used, found, sizes = _nearest(points, centres).unique(return_inverse=True, return_counts=True)
        if not (small := int((sizes < FEWEST).sum())):
            return found
        centres = centres[used[sizes.argsort(stable=True)[(small + 1) // 2 :]]]


def _nearest(points: Tensor, targets: Tensor) -> Tensor:
    return torch.cat([torch.cdist(part, targets).argmin(1) for part in points.split(512)])


def _members(groups: Tensor) -> tuple[Tensor, ...]:
    """List the indices in each group, in the order of the groups' numbers."""
    return groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist())
