"""Part-of-speech taggers."""
