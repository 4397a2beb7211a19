"""Moved."""

from bottomline.models.doubly_robust import effects_of as effects_of  # moved
from bottomline.models.doubly_robust import observed as observed  # moved
