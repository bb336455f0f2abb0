site_name: popfield
theme: readthedocs
exclude_docs: hooks.py
hooks: [docs/hooks.py]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            docstring_options:
              warnings: false
nav:
  - Quick start: index.md
  - Your data: data.md
  - Examples: examples.md
  - How it works: method.md
  - Reading the report: report.md
  - Fit your equations: equations.md
  - A dosing study: dosing.md
  - Find equations: discovery.md
  - A plate: plate.md
  - Features and groups: groups.md
  - Comparing and searching: search.md
  - The paper: paper.md
  - Benchmarks: benchmarks.md
  - Limits: limits.md
  - The model file: model-file.md
  - Python reference: python.md
  - Command reference: commands.md
