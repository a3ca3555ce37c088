site_name: maxent
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: examples/*
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            filters: ["!^_"]
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - mathematics.md
  - features.md
  - Models:
      - maxent.md
      - logistic-regression.md
      - choices.md
      - distribution.md
      - crf.md
      - graphs.md
      - generative.md
      - own-structure.md
  - Fitting:
      - fitting.md
      - penalties.md
      - statistics.md
      - cluster.md
      - runtime.md
      - plots.md
  - Files:
      - command-line.md
      - reading.md
      - model-files.md
  - Moving here:
      - from-other-libraries.md
      - from-other-crfs.md
  - examples.md
  - reference.md
  - performance.md
  - architecture.md
  - algorithms.md
  - contributing.md
