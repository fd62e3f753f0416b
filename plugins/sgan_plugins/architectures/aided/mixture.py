"""The mixture of Gaussians that new codes are drawn from."""

import math
import warnings

import torch
from torch import Tensor, nn

RANK = 32  # directions with a spread of their own in each cluster; the others share one
FEWEST = 8  # codes in a cluster, so that none stands for a single image
LABEL_WEIGHT = 30  # far beyond the distances between codes, so that classes get clusters of their own
LEAST_SPREAD, LEAST_LABEL_SPREAD = 0.05, 0.07
UNUSED = -1e9


class Mixture(nn.Module):
    """Each cluster has a weight, a mean, a covariance of low rank, and the labels that it goes with."""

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

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        """Normal latents to codes. Gumbel's trick picks the cluster, so nearby latents tend to share one."""
        z, choice = z.split(self.sizes, 1)
        uniform = (0.5 + 0.5 * torch.erf(choice / math.sqrt(2))).clamp(1e-6, 1 - 1e-6)
        cluster = (self._log_prior(labels) - (-uniform.log()).log()).argmax(1)
        return self.means[cluster] + self._deviation(cluster, z)

    def centre(self, codes: Tensor, labels: Tensor) -> Tensor:
        """The mean of the cluster that each code most likely came from."""
        return self.means[self._likeliest(codes, labels)]

    def redraw(self, codes: Tensor, labels: Tensor, share: float) -> Tensor:
        """Draw this share of each code's variance about its cluster's mean afresh."""
        cluster = self._likeliest(codes, labels)
        kept = self.means[cluster].lerp(codes, math.sqrt(1 - share))
        return kept + math.sqrt(share) * self._deviation(cluster, torch.randn_like(codes))

    def _deviation(self, cluster: Tensor, z: Tensor) -> Tensor:
        axes, spreads = self.axes[cluster], self.spreads[cluster]
        along = (axes * z[:, None]).sum(2) * (spreads[:, :-1] - spreads[:, -1:])
        return spreads[:, -1:] * z + (along[:, :, None] * axes).sum(1)

    def _likeliest(self, codes: Tensor, labels: Tensor) -> Tensor:
        spreads, rest = self.spreads[:, :-1], self.spreads[:, -1]
        along = torch.einsum("nd,krd->nkr", codes, self.axes) - (self.axes * self.means[:, None]).sum(2)
        squares = codes.square().sum(1, keepdim=True) - 2 * codes @ self.means.T + self.means.square().sum(1)
        squares = (squares - along.square().sum(2)) / rest**2 + (along / spreads).square().sum(2)
        log_volume = spreads.log().sum(1) + (codes.shape[1] - RANK) * rest.log()
        return (self._log_prior(labels) - squares / 2 - log_volume).argmax(1)

    def fit(self, codes: Tensor, labels: Tensor, cluster_size: int) -> None:
        """By k-means, with about `cluster_size` codes in a cluster, or more if the clusters run out."""
        span = (labels.amax(0) - labels.amin(0)).clamp(min=1e-6)
        count = min(max(len(codes) // cluster_size, labels.shape[1], 1), len(self.means), len(codes))
        found = _cluster(torch.cat([codes, labels / span * LABEL_WEIGHT], 1), count)
        for buffer, blank in ((self.log_weights, UNUSED), (self.means, 0), (self.axes, 0), (self.spreads, 1)):
            buffer.fill_(blank)
        for cluster in range(int(found.max()) + 1):
            members = codes[found == cluster].double()
            variances, axes = torch.linalg.eigh(members.T.cov(correction=0))
            variances = torch.cat([variances[-RANK:], variances[:-RANK].mean(0, keepdim=True)])
            self.log_weights[cluster] = math.log(len(members) / len(codes))
            self.means[cluster], self.axes[cluster] = members.mean(0), axes.T[-RANK:]
            self.spreads[cluster] = variances.clamp(min=LEAST_SPREAD**2).sqrt()
            self.labels[cluster] = labels[found == cluster].mean(0)
        scatter = (labels - self.labels.cpu()[found]).square().mean(0)
        self.label_precision.copy_(1 / scatter.maximum((LEAST_LABEL_SPREAD * span) ** 2) * (span > 1e-6))

    def _log_prior(self, labels: Tensor) -> Tensor:
        """[N, clusters], up to a constant for each label."""
        if not labels.shape[1]:
            return self.log_weights
        offsets = labels[:, None] - self.labels
        return self.log_weights - (offsets.square() * self.label_precision).sum(2) / 2


def _cluster(points: Tensor, count: int) -> Tensor:
    """Each point's cluster, numbered from 0. The smallest are dissolved until all have enough members."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # duplicate images may give fewer clusters
        centres = KMeans(count, n_init=1, max_iter=50, random_state=0).fit(points.numpy()).cluster_centers_
    distances = torch.cdist(points, torch.from_numpy(centres))
    while True:
        used, found, sizes = distances.argmin(1).unique(return_inverse=True, return_counts=True)
        if len(used) == 1 or sizes.min() >= FEWEST:
            return found
        distances = distances[:, used[used != used[sizes.argmin()]]]
