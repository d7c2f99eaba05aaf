site_name: skembed
site_description: Learned embeddings for raw tables, behind scikit-learn's fit and transform
theme: readthedocs
exclude_docs: "*.py"
nav:
  - Getting started: index.md
  - Embedding types: embeddings.md
  - Columns and missing values: columns.md
  - Text: text.md
  - Places: places.md
  - Time and forecasts: time.md
  - Training: training.md
  - Amounts and risks: amounts.md
  - Refits and pretraining: refits.md
  - Choosing and searching: choosing.md
  - Explaining a model: explaining.md
  - Production: production.md
  - Larger than memory: dask.md
  - Coming from elsewhere: switching.md
  - Defaults in detail: defaults.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
  - Contributing: contributing.md
  - API reference: api.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/shared_text.py]
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            heading_level: 3
