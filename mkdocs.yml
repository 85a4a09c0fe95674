# `make docs` builds this. The site loads nothing from the network, and opens from a folder.
site_name: JSparse
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  examples-*.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  icon:
    logo: material/cube-outline
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
extra:
  generator: false
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - JSparse: index.md
      - Tutorial: tutorial.md
      - installation.md
      - pytorch.md
      - release-notes.md
  - Guides:
      - classify.md
      - segment.md
      - surveys.md
      - detection.md
      - transformers.md
      - meshes.md
      - fields.md
      - geometry.md
      - training.md
      - porting.md
      - deploy.md
      - int8.md
      - faster.md
      - extending.md
  - Details:
      - concepts.md
      - data.md
      - libraries.md
      - tiny-cuda-nn.md
      - c.md
      - limits.md
      - performance.md
      - architecture.md
      - CONTRIBUTING.md
  - Reference:  # docs/hooks.py adds a page for each package, and one for C
      - Overview: api.md
