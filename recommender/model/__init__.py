"""A model is an encoder and a head. Nothing here knows UIMA, HTTP or the store."""
