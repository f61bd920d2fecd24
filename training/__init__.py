"""The training loop, its batch loader and its checkpoints. They need only torch, pyarrow and safetensors."""
