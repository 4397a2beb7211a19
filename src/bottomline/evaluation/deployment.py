"""Names that have moved."""

from bottomline.report.deployment import Deployment as Deployment  # moved
