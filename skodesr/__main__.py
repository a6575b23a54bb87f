"""`python -m skodesr` is the `skodesr` command."""

from skodesr.cli import main

if __name__ == "__main__":
    main()
