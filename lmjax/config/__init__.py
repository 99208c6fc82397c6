"""How configs are declared, checked and changed."""
