"""How far a run has come, and the learning rate that follows from that."""

import math
from dataclasses import dataclass

from dialogue_jax.settings import TrainSettings


@dataclass
class Progress:
    step: int = 0
    examples: int = 0
    seconds: float = 0.0
    best_loss: float | None = None
    stale_validations: int = 0
    halvings: int = 0

    def is_out_of_time(self, settings: TrainSettings) -> bool:
        return 0 < 60 * settings.minutes <= self.seconds

    def learning_rate(self, settings: TrainSettings) -> float:
        """It does not depend on the total number of steps, so a finished run can be extended."""
        rate = settings.learning_rate / 2**self.halvings
        if not settings.warmup_steps:
            return rate
        warmed = (self.step + 1) / settings.warmup_steps
        return rate * min(warmed, 1 / math.sqrt(warmed))

    def note_validation(self, loss: float, patience: int) -> None:
        if self.best_loss is None or loss < self.best_loss:
            self.best_loss, self.stale_validations = loss, 0
            return
        self.stale_validations += 1
        if self.stale_validations == patience:
            self.halvings, self.stale_validations = self.halvings + 1, 0
