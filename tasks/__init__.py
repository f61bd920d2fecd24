"""One module per step: read the store, call a model, write the store.

Models are imported where they are loaded, so that planning, and a build with nothing to do, need no torch.
"""
