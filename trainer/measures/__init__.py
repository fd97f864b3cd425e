"""How predictions compare with gold annotations. Nothing here needs a model, or torch."""
