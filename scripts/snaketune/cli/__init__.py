"""The `snaketune` command."""


def main() -> None:
    from snaketune.cli import commands  # The selftest's ranks import this package too.

    commands.main()
