"""Scores generators and sets of images with metric plugins, which share features and their cache."""

from sgan_lightning.evaluation.evaluator import Evaluator, evaluate
from sgan_lightning.evaluation.extractors import find_extractor
from sgan_lightning.evaluation.lpips import LPIPS
from sgan_lightning.interfaces.metric import Score

__all__ = ["LPIPS", "Evaluator", "Score", "evaluate", "find_extractor"]
