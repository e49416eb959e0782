"""The names that DeepEP V2 gives to the modules of its two interfaces."""
