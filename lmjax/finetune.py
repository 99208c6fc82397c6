"""`python -m lmjax.finetune`, the same as `lmjax finetune`."""

from lmjax.commands.main import main

if __name__ == "__main__":
    main("finetune")
