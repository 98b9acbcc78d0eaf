"""How far a run has come, and the learning rate that follows from that."""

import math
from dataclasses import dataclass

from dialogue_jax.settings import TrainSettings


@dataclass
class Progress:
    """The counters of a run, which are saved with each checkpoint."""

    step: int = 0
    examples: int = 0
    seconds: float = 0.0
    best_loss: float | None = None
    stale_validations: int = 0  # since the best, or since the rate was last halved
    halvings: int = 0
    futile_validations: int = 0  # since the best, and after the warm-up

    def is_out_of_time(self, settings: TrainSettings) -> bool:
        return 0 < 60 * settings.minutes <= self.seconds

    def has_stalled(self, settings: TrainSettings) -> bool:
        """Whether the validation loss has stopped improving. A number of steps is always met."""
        return not settings.steps and 0 < settings.stop_after <= self.futile_validations

    def learning_rate(self, settings: TrainSettings) -> float:
        """The learning rate of the next step.

        It does not depend on the total number of steps, so a finished run can be extended.
        """
        rate = settings.learning_rate / 2**self.halvings
        if not settings.warmup_steps:
            return rate
        warmed = (self.step + 1) / settings.warmup_steps
        return rate * min(warmed, 1 / math.sqrt(warmed))

    def note_validation(self, loss: float, settings: TrainSettings) -> None:
        """Counts a validation towards stopping early, and towards halving the rate."""
        if self.best_loss is None or loss < self.best_loss:
            self.best_loss, self.stale_validations, self.futile_validations = loss, 0, 0
            return
        self.futile_validations += self.step > settings.warmup_steps
        self.stale_validations += 1
        if self.stale_validations == settings.patience:
            self.halvings, self.stale_validations = self.halvings + 1, 0
