# conda-forge has no cooper-optim, so Python comes from conda and the rest from pip.
name: lagrange-consistency
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .
