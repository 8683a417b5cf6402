"""Makes `python -m gptkern` the `gptkern` command."""

from gptkern._tools.main import main

if __name__ == "__main__":
    main()
