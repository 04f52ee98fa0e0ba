"""The second game, which has other programs and other encodings than the first."""
