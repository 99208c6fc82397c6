"""How each kind of encoder is pretrained."""
