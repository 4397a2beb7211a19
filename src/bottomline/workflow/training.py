"""Delete this once its importer uses ``bottomline.training.refit``."""

from typing import Any

import pandas as pd

from bottomline.pipelines.parameters import Parameters
from bottomline.policy.policy import Policy
from bottomline.training import refit
from bottomline.training.policies import with_metadata as with_metadata  # moved


class Refit(refit.Refit):  # moved
    """A refit that takes and keeps the parameters."""

    def __init__(
        self, parameters: Parameters, tested: Policy, table: pd.DataFrame, *rest: Any
    ) -> None:
        train, test, out_of_fold = rest
        asked = parameters.split.refit
        super().__init__(parameters.setup(table), tested, table, train, test, out_of_fold, asked)
        self.parameters = parameters
