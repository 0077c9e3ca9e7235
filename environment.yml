# From the checkout: conda env create -f environment.yml && conda activate mowork && mowork lab
name: mowork
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - networkx>=3.3
  - numpy>=2.0
  - python-graphviz>=0.20
  - pip
  # onnx, onnx-ir, onnxruntime and pygraphviz come with mowork from pip, which has the versions that it needs.
  - pip:
      - --editable .
