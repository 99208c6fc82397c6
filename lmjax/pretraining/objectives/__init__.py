"""What an encoder is pretrained to do."""
