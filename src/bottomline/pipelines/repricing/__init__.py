"""Giving the saved policy new payoffs or constraints."""

from bottomline.pipelines.repricing.pipeline import create_pipeline

__all__ = ["create_pipeline"]
