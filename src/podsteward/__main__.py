"""The entry point."""

import os
import sys


def main() -> None:
    # Neither the relay nor the first page of help should pay for the command line's libraries.
    if sys.argv[1:] == ["connect-probes"]:
        from podsteward.relay import main as run
    elif sys.argv[1:] == ["--help"] and os.path.basename(sys.argv[0]) == "podsteward":
        run = _print_help
    else:
        from podsteward.cli.main import main as run
    run()


def _print_help() -> None:
    with open(os.path.join(os.path.dirname(__file__), "cli", "help.txt"), encoding="utf-8") as page:
        print(page.read(), end="")  # `make chart` writes it.


if __name__ == "__main__":
    main()
