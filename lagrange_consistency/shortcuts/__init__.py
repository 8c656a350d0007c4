"""These penalties limit what a marked region of an image contributes to its class."""
