"""The factor that keeps fp16's small gradients from vanishing."""

from dataclasses import dataclass
from typing import Any, Self

_STEPS_TO_GROW = 2000
_LOWEST = 2.0**-10


@dataclass
class LossScale:
    """A step that overflows is done again at half the scale.

    torch's GradScaler skips it instead. The first few always overflow, so small samples would lose the largest
    share of their steps, and the curve would look steeper than it is.
    """

    scale: float = 2.0**16
    sound_steps: int = 0

    def lower(self) -> bool:
        """Returns whether another try is worth it."""
        self.scale, self.sound_steps = self.scale / 2, 0
        return self.scale >= _LOWEST

    def note_sound_step(self) -> None:
        self.sound_steps += 1
        if self.sound_steps == _STEPS_TO_GROW:
            self.scale, self.sound_steps = 2 * self.scale, 0

    def stored(self) -> dict[str, Any]:
        """Checkpoints use GradScaler's names."""
        return {"scale": self.scale, "_growth_tracker": self.sound_steps}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["scale"], stored["_growth_tracker"])
