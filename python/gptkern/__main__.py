"""Makes `python -m gptkern` the `gptkern` command."""

from gptkern.cli import main

if __name__ == "__main__":
    main()
