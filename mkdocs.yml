site_name: sortsplit
site_description: Sorted, self-describing Parquet splits for telemetry
site_dir: target/site
strict: true
hooks: [docs/build/pages.py]
exclude_docs: /build/
watch: [README.md, python/sortsplit]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.follow]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: [docs/build/roles.py]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: false
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: index.md
  - Guides:
      - guides/notebook.md
      - guides/schema.md
      - guides/backfill.md
      - guides/prometheus.md
      - guides/engines.md
      - guides/mending.md
  - How it works:
      - model.md
      - schema.md
      - selectors.md
      - study.md
      - indexes.md
      - metastores.md
      - storage.md
      - backfill.md
      - prometheus.md
      - serve.md
      - sending.md
      - fanout.md
      - quickwit.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/sources.md
      - reference/formats.md
      - reference/split-format.md
      - reference/index-format.md
      - reference/limits.md
  - Benchmarks:
      - benchmarks/write.md
      - benchmarks/read.md
      - benchmarks/study.md
      - benchmarks/index.md
      - benchmarks/backfill.md
      - benchmarks/formats.md
      - benchmarks/blocks.md
      - benchmarks/serve.md
      - benchmarks/receive.md
      - benchmarks/fanout.md
      - benchmarks/mending.md
      - benchmarks/engines.md
      - benchmarks/calls.md
  - Development:
      - architecture.md
      - contributing.md
