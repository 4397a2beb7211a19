site_name: Bottomline
site_description: Tune XGBoost, CatBoost and LightGBM for money, not accuracy.
use_directory_urls: false # The built site then also opens from disk.

theme:
  name: readthedocs
  highlightjs: false # It would be loaded from a CDN, and the site makes no outside request.
extra_css: [site.css]

nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/data.md
      - guides/checks.md
      - guides/payoffs.md
      - guides/constraints.md
      - guides/objectives.md
      - guides/search.md
      - guides/long-searches.md
      - guides/report.md
      - guides/deploying.md
      - guides/migrating.md
  - Methods:
      - methods/decisions.md
      - methods/search.md
      - methods/evaluation.md
      - methods/benchmarks.md
      - methods/glossary.md
  - Reference:
      - reference/api.md
      - reference/parameters.md
      - reference/project.md
      - reference/input.md
      - reference/formulas.md
      - reference/spaces.md
      - reference/outputs.md
      - reference/report.md
      - reference/formats.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # The docstrings give the types in words, and the annotations name internal ones.
            docstring_options: {warn_missing_types: false}
            show_root_toc_entry: false
            show_bases: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            inherited_members: [score, optimize_threshold]
            filters:
              - "!^_"
              # Members that only Bottomline itself uses: a policy's, then an objective's.
              - "!^(actions|assess|cases|inputs|labels|optional_inputs|prospects|read|tabulate)$"
              - "!^(action_names|arguments|arranged|cells|decider|decides_without|divisor|labels_of)$"
              - "!^(check(_rows|_rule)?|has(_own)?_rule|own_limits|scorer|statistic|tune_(cut|threshold))$"
              # A search's properties are already among the attributes in its docstring.
              - "!^(best_hyperparameters_|feature_names_in_|min_loss|out_of_fold_|training_rows_)$"
