site_name: genboot
site_description: Fast resampling inference for regression models
use_directory_urls: false  # so that the built pages also open straight from a folder

theme:
  name: readthedocs
  highlightjs: false

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

extra_css:
  - style.css

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_section_style: list
            filters: ["!^_", "!^(of|packed|unpacked|trained|describe|restored)$"]

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - tutorial.md
      - coming-from.md
  - Procedures:
      - choosing.md
      - bootstrap.md
      - intervals.md
      - tests.md
      - surveys.md
      - stages.md
      - predictions.md
      - failures.md
      - quantiles.md
      - validation.md
      - cross-validation.md
      - lasso-example.md
      - stability.md
  - Models and solvers:
      - models.md
      - statistics.md
      - survival.md
      - random-intercepts.md
      - absorbed-effects.md
      - instruments.md
      - penalties.md
      - splines.md
      - own-loss.md
      - extending.md
      - generator.md
      - large-data.md
      - saving.md
  - Interfaces:
      - command.md
      - files.md
      - sklearn.md
      - reference.md
  - Evidence and limits:
      - benchmarks.md
      - coverage.md
      - limits.md
  - Contributing:
      - contributing.md
