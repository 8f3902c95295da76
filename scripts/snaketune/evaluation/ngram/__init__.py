"""An n-gram language model for CTC: estimating it, searching with it, and tuning its weights."""

from importlib.util import find_spec

from snaketune.utils.errors import UserError

KENLM_PACKAGE = "ufal.kenlm"


def require_kenlm() -> None:
    if not find_spec("kenlm"):
        raise UserError(f"A language model for CTC needs the extra `lm`: pip install {KENLM_PACKAGE}")
