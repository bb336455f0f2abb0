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
  - Start: index.md
  - Jobs:
      - Forecast and fill gaps: forecast.md
      - Fit your equations: equations.md
      - A dosing study: dosing.md
      - Find equations: discovery.md
      - A plate: plate.md
      - Compare groups: groups.md
      - The paper: paper.md
      - More examples: examples.md
  - Methods:
      - How it works: method.md
      - Counts and limits: noise.md
      - Reading the report: report.md
      - Comparing and searching: search.md
      - Benchmarks: benchmarks.md
      - Limits: limits.md
  - Reference:
      - Your data: data.md
      - The model file: model-file.md
      - Python: python.md
      - Commands: commands.md
