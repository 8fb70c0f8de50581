site_name: conformalforecast
theme:
  name: material
  font: false
nav:
  - Getting started: index.md
  - Choosing a method: choosing.md
  - Methods: methods.md
  - Options: options.md
  - Paths, counts and reorder points: decisions.md
  - Hierarchies: hierarchies.md
  - Your data: data.md
  - Several models: several-models.md
  - Adapters:
      - What they share: adapters.md
      - statsforecast: statsforecast.md
      - mlforecast: mlforecast.md
      - neuralforecast: neuralforecast.md
      - Chronos: chronos.md
      - Your own forecaster: custom-adapters.md
  - Prophet, darts, skforecast, sktime: recipes.md
  - Production: production.md
  - Diagnostics: diagnostics.md
  - Tabular regression: tabular.md
  - Dask and Spark: distributed.md
  - Benchmarks: benchmarks.md
  - Limits: limits.md
  - Architecture: architecture.md
  - Extending: extending.md
  - API reference: api.md
markdown_extensions:
  - pymdownx.superfences
  - tables
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            docstring_options: { warn_unknown_params: false, warnings: false }
