"""`python -m duality` is the `duality` command."""

from duality.cli import main

if __name__ == "__main__":
    main()
