"""The only code that knows UIMA. Everything else sees `Document`s, with offsets in code points."""
