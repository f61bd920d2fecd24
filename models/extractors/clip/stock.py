"""Loads open_clip's own modules."""

from typing import Any

from ...errors import ModelError
from ...quiet import errors_only
from ...weights import cause_of
from .catalogue import FOLDER, Checkpoint

_EMPTY_TEXT_TOWER = {"vocab_size": 2, "context_length": 2, "width": 8, "heads": 1, "layers": 1}


def load_model(checkpoint: Checkpoint) -> Any:
    import open_clip

    try:
        model = _create(checkpoint)
        open_clip.load_checkpoint(model, str(checkpoint.path))
    except Exception as error:  # whatever the file holds, it is not this model
        raise ModelError(f"{checkpoint.path} does not hold weights for {checkpoint.name}: {cause_of(error)}") from error
    return model.eval()


def load_image_tower(checkpoint: Checkpoint) -> Any:
    """Where it can, it leaves out the text tower, which in SigLIP2 is three quarters of the weights."""
    from open_clip.factory import load_state_dict

    try:
        tower = _create(checkpoint, text_cfg=_EMPTY_TEXT_TOWER).visual
        weights: Any = load_state_dict(str(checkpoint.path))
        names = (name for name in weights if name.startswith("visual."))
        tower.load_state_dict({name.removeprefix("visual."): weights[name] for name in names})
    except Exception:  # a layout that open_clip converts as it loads the whole model, or not weights at all
        return load_model(checkpoint).visual
    return tower.eval()


def _create(checkpoint: Checkpoint, **changes: Any) -> Any:
    """With random weights. A model from the hub is read from its downloaded folder, which is of one revision."""
    import open_clip

    name = f"{FOLDER}{checkpoint.path.parent}" if checkpoint.in_folder else checkpoint.name
    with errors_only("open_clip.factory"):  # which would warn that the weights are random
        return open_clip.create_model(
            name, load_weights=False, pretrained_text=False, force_quick_gelu=checkpoint.quick_gelu, **changes
        )
