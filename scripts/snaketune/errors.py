"""The error that is shown as a message, without a traceback."""


class UserError(Exception):
    """A fault that the user can mend. The message names the cause and what to do."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
