"""`python -m lmjax`, the same as `lmjax`."""

from lmjax.commands.main import main

if __name__ == "__main__":
    main()
