site_name: mpjax
strict: true
use_directory_urls: false  # so that the pages open from the disk
hooks: [docs/hooks.py]
watch: [README.md, mpjax]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # nothing is fetched from another host
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette: {primary: blue grey}
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            extensions: ["docs/hooks.py:AsImported"]
            filters: ["!^_", "!^(USERS_CODE|is_out_of_memory)$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_root_toc_entry: false
            show_source: false

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - verdict.md
      - own.md
      - judge.md
      - pretrained.md
      - labels.md
      - frameworks.md
      - shares.md
      - proposal.md
      - cluster.md
  - Reference:
      - glossary.md
      - guide.md
      - training.md
      - data.md
      - tables.md
      - compare.md
      - reports.md
      - commands.md
      - API:  # hooks.py adds a page for each module that api.md links to
          - Conventions: api.md
  - Evidence:
      - results.md
      - experiments.md
      - benchmarks.md
      - equations.md
      - errata.md
  - contributing.md
