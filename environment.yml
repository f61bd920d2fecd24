# The `paper` recipe needs detectron2, which is on conda-forge and not on PyPI.
# capmill and its other dependencies go on top with pip: `make install-paper` does both.
name: capmill
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - detectron2
  - pytorch>=2.9
  - torchvision>=0.25
  - pyarrow>=24  # PyPI's build loads the system's libstdc++, which may be too old for this PyTorch
  - numpy>=2.3
  - setuptools<82  # detectron2's model zoo imports pkg_resources, which later versions lack
  - pip
