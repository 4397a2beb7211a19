"""Holding out the test rows."""

from bottomline.pipelines.splitting.pipeline import create_pipeline

__all__ = ["create_pipeline"]
