"""The entry point."""

import sys


def main() -> None:
    # The relay must not pay for the command line's libraries.
    if sys.argv[1:] == ["connect-probes"]:
        from podsteward.relay import main as run
    else:
        from podsteward.cli.main import main as run
    run()


if __name__ == "__main__":
    main()
