"""Scores generators and sets of images with metric plugins, which share features and their cache."""

from sgan_lightning.evaluation.evaluator import Evaluator, evaluate
from sgan_lightning.evaluation.extractors import find_extractor
from sgan_lightning.evaluation.lpips import LPIPS
from sgan_lightning.evaluation.reporting import as_json, save_pictures
from sgan_lightning.interfaces.metric import Score

__all__ = ["LPIPS", "Evaluator", "Score", "as_json", "evaluate", "find_extractor", "save_pictures"]
