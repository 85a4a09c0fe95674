"""Records a network as a Program, which csrc/program runs. docs/architecture.md has the outline."""
