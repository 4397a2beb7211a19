"""From the table to training rows and test rows."""

from bottomline.pipelines.splitting.pipeline import create_pipeline

__all__ = ["create_pipeline"]
