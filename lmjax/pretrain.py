"""`python -m lmjax.pretrain`, the same as `lmjax pretrain`."""

from lmjax.commands.main import main

if __name__ == "__main__":
    main("pretrain")
