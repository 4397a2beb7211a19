"""From a project's table to what retraining would have earned."""

from bottomline.pipelines.backtest.pipeline import create_pipeline

__all__ = ["create_pipeline"]
