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
      - guides/text.md
      - guides/history.md
      - guides/related.md
      - guides/payoffs.md
      - guides/rules.md
      - guides/constraints.md
      - guides/quantities.md
      - guides/experiments.md
      - guides/lending.md
      - guides/unseen-outcomes.md
      - guides/own-model.md
      - guides/objectives.md
      - guides/search.md
      - guides/long-searches.md
      - guides/large-tables.md
      - guides/report.md
      - guides/backtest.md
      - guides/monthly-cycle.md
      - guides/overrides-and-challengers.md
      - guides/deploying.md
      - guides/serving.md
      - guides/kedro.md
      - guides/migrating.md
  - Methods:
      - methods/decisions.md
      - methods/quantities.md
      - methods/experiments.md
      - methods/lending.md
      - methods/unseen-outcomes.md
      - methods/features.md
      - methods/search.md
      - methods/large-tables.md
      - methods/evaluation.md
      - methods/production.md
      - methods/benchmarks.md
      - methods/glossary.md
  - Reference:
      - reference/api.md
      - reference/combinations.md
      - reference/parameters.md
      - reference/project.md
      - reference/input.md
      - reference/formulas.md
      - reference/spaces.md
      - reference/outputs.md
      - reference/report.md
      - reference/versions.md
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
            filters: # The public classes and functions, then their public members.
              - "^([A-Z][a-z]\\w+|backtest|evaluate|find_alternatives|fit_policy|load_policy)$"
              - "^(fit|predict|predict_proba|predict_quantiles|score|decide|decide_one|explain|with_history|with_tables|prepare|reprice|save|objective|blend)$"
              - "^(objective_function|decision_function|optimize_threshold|summary|figures|html|charts|model_card)$"
