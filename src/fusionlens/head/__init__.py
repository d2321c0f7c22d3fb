"""Predictors: the models that the questions ask, from a column of predictions to the network behind a fusion layer."""

from fusionlens.head.black_box import BlackBox
from fusionlens.head.feature_file import FeatureFile
from fusionlens.head.folds import Fold, Folds
from fusionlens.head.fusion_head import FusionHead
from fusionlens.head.layout import Layout
from fusionlens.head.moments import Moments
from fusionlens.head.prediction_column import PredictionColumn
from fusionlens.head.predictor import FeaturePredictor, InputPredictor, Predictor
from fusionlens.head.rows import CheckedSample, Sample
from fusionlens.head.splitting.split import SplitModel, split_model
from fusionlens.head.wide_head import WideHead

__all__ = [
    "BlackBox",
    "CheckedSample",
    "FeatureFile",
    "FeaturePredictor",
    "Fold",
    "Folds",
    "FusionHead",
    "InputPredictor",
    "Layout",
    "Moments",
    "PredictionColumn",
    "Predictor",
    "Sample",
    "SplitModel",
    "WideHead",
    "split_model",
]
